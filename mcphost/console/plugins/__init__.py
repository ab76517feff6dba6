"""The Plugins pages."""
