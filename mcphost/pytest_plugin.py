"""Fixtures for testing plugins."""
