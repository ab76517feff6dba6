"""What runs in a plugin process. The modules at this level are the author's API."""
