"""From Python values and type hints to JSON and JSON Schemas, with pydantic."""
