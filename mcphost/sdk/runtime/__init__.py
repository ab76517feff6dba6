"""The main loop of a plugin process."""
