"""MCP without I/O: messages, dialects, revisions and the error table."""
