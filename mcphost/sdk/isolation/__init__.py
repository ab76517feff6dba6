"""Starting a plugin process, confining it and cleaning up after it."""
