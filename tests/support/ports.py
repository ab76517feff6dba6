"""Ports on loopback, for programs that must be told theirs before they start."""

import socket


def free_port():
    """A port that is given to no other socket for the next minute, though a server can still ask for it by number.

    Tests run side by side, so a port that is merely free could be taken before its server has started. The system keeps
    back the port of a connection that has just closed.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
