"""`mcphost backup` and `restore`: what cannot be rebuilt, in one file."""
