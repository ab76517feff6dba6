"""Signing people in: the host is the clients' authorization server, and an OpenID provider says who a person is."""
