"""The virtual environments of installed plugins."""
