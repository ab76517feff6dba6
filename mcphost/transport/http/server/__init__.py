"""The standalone HTTP server: its sockets, connections and deadlines."""
