"""Finding plugins, checking them and keeping their processes running."""
