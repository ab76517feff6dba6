"""Holding a call until a person has agreed to it."""
