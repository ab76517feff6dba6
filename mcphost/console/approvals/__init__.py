"""What waits for approval, and deciding it."""
