"""What runs in a plugin process."""
