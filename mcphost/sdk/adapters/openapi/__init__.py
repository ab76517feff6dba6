"""A REST API as a plugin: each operation of its OpenAPI description is a tool."""
