"""The MCP methods, whatever the transport."""
