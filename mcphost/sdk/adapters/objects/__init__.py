"""Serving a FastMCP, or a server of the official SDK, with its own library. Start at `bridge`."""
