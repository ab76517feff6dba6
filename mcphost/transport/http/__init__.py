"""The host's HTTP paths. They run on mcphost's own server or inside another Tornado application."""
