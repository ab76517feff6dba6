"""mcphost beside its peers, and under abuse. docs/performance.md gives the method."""
