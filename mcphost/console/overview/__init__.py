"""The first page: health, what needs attention, and usage over time."""
