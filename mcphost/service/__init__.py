"""The life of `mcphost serve`."""
