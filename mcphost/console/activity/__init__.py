"""The audit trail, and every caller's tasks."""
