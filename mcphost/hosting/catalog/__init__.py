"""What plugins offer, and the checks that it must pass to be served."""
