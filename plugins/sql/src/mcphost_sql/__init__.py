"""Read-only SQL. The plugin is in `tools`, so that a worker starts without importing the SDK."""
