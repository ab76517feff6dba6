"""The life of `mcphost serve`, and the operations that an operator runs on it."""
