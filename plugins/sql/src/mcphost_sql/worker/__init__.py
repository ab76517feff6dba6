"""A worker imports an engine once, and forks a new process for each query. It never sees a job or a database itself.

Neither database can bound a query from within: one SQLite function call cannot be interrupted, and libpq reads a row
whole however large it is. A process can be limited and killed, and leaves no session state for the next caller.

A byte on the control pipe asks for a process, which reads a job from stdin and writes its outcome to stdout, both as a
line of JSON. The worker ends that line once the process has gone. Closing the control pipe ends both.
"""
