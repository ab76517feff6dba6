"""What the host and a bridge say to each other beyond MCP. A bridge is a plugin process that fronts another server."""

# In the `_meta` of a call: its CallOrigin, and the capabilities of its caller's client.
CALL_KEY, CALLER_CAPABILITIES_KEY = "mcphost/call", "mcphost/capabilities"
# The whole answer to DESCRIBE when a package or file exports a server object. Plain MCP follows it.
SERVER_OBJECT = {"mcphost/serverObject": True}
