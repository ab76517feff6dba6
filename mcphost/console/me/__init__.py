"""The pages for anyone who signs in."""
