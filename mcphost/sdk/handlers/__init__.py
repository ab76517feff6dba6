"""How an author's functions become MCP items, and how they are called."""
