"""How requests arrive: HTTP, stdio and the control socket."""
