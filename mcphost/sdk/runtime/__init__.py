"""The main loop of a plugin process, whatever kind of plugin it serves."""
