"""Try a tool: find one, fill in a form made from its schema, and watch it run."""
