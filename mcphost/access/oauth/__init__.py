"""OAuth: the tokens that this host issues, and the JWTs of outside issuers."""
