"""The process that runs one query: a job in on stdin, its outcome out on stdout, both as JSON.

Neither database can bound a query from within: one SQLite function call cannot be interrupted, and libpq reads a row
whole however large it is. A process can be limited and killed, and leaves no session state for the next caller.
"""
