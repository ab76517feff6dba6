"""What every page of the console shares: its guards, its layout and its look."""
