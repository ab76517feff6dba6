"""A remote MCP server as a plugin: the bridge between the channel and its HTTP transports."""
