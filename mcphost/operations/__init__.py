"""What an operator can ask of a host, with a file for each area. Commands and the console are two faces of it."""
