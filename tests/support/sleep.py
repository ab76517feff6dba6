"""Following, in a server's log, which plugins sleep."""

_CHANGES = ("plugin_loaded", "plugin_asleep", "plugin_waking")


def _catch_up(server):
    """The log is read a little late, so this waits for a line that comes after all that has happened."""
    since = len(server.log)
    server.client().result("ping")
    server.wait_for_log("request", since=since, method="ping")


def is_asleep(server, plugin):
    _catch_up(server)
    events = [each["event"] for each in server.log if each["event"] in _CHANGES and each["plugin"] == plugin]
    return events[-1] == "plugin_asleep"


def until_asleep(server, plugin):
    _catch_up(server)
    since = len(server.log)
    if not is_asleep(server, plugin):
        server.wait_for_log("plugin_asleep", since=since, plugin=plugin)
