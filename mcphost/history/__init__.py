"""What has happened lately, kept in the store for the console: usage over time, and incidents."""
