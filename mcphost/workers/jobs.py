"""What a worker shares with the host. It imports nothing, since each of several workers pays for every import."""

LENGTH_BYTES = 4  # before each job and each outcome


class NeedsWorker(Exception):
    """Raised on the event loop by work that might hold it up. The caller runs the same work in a worker."""
