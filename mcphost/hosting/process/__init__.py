"""One plugin process: its launch, its sandbox and its output."""
