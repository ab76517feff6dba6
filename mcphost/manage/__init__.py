"""Work that only commands do: installing, checking, pinning and scaffolding plugins."""
