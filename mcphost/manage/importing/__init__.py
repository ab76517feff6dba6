"""Turning the servers in an MCP client's JSON file into plugin tables."""
