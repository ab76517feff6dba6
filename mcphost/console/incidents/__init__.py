"""The cause behind an id that a caller was given."""
