"""The store of several hosts. Only `opening` imports this, and only when a Redis URL is configured."""
