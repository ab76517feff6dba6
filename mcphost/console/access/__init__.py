"""Access: tokens, clients and people, and what each may use."""
