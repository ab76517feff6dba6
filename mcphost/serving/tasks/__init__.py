"""Tasks: calls that go on after their request has been answered."""
