"""Calling somebody else's HTTP service from a plugin process."""
