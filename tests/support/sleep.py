"""Following, in a server's log, which plugins sleep."""

_CHANGES = ("plugin_loaded", "plugin_asleep", "plugin_waking")


def is_asleep(server, plugin):
    changes = [each for each in server.log_so_far() if each["event"] in _CHANGES and each["plugin"] == plugin]
    return changes[-1]["event"] == "plugin_asleep"


def until_asleep(server, plugin):
    since = len(server.log_so_far())
    if not is_asleep(server, plugin):
        server.wait_for_log("plugin_asleep", since=since, plugin=plugin)
