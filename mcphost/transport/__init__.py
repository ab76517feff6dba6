"""How requests arrive: over HTTP, on standard input, or from code in the same process."""
