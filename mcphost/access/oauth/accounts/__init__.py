"""People's own accounts at the services that plugins call."""
