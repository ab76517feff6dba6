"""Processes that do work for the host which could hold up its event loop, and which can be stopped."""
