"""Every way in which an answer may differ behind the host, with its reason. Any other difference is a fault."""

UNKNOWN_METHOD = -32601
LIST_MEMBERS = ("tools", "resources", "resourceTemplates", "prompts")


def drop_allowed_differences(direct, hosted, pass_errors):
    """Changes a server's answer and the host's, to the same request, in place."""
    for answer in (direct, hosted):
        # Server info: the client talks to the host, which answers under its own name.
        if answer.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None) and not answer["_meta"]:
            del answer["_meta"]

        # Cache hints: what a caller sees depends on its scopes, so the host sets them.
        answer.pop("ttlMs", None)
        answer.pop("cacheScope", None)

    # The revision: the host speaks 2026-07-28 for an older server too, and that revision marks each result.
    if "resultType" not in direct and hosted.get("resultType") == "complete":
        del hosted["resultType"]

    # Capabilities: the host offers every list, so one that the server does not have is empty.
    if direct.get("error", {}).get("code") == UNKNOWN_METHOD:
        del direct["error"]
        direct.update({member: [] for member in LIST_MEMBERS if member in hosted})

    # Capabilities: the shared session has no tasks. A tool that needs one is left out, and no other speaks of them.
    for tool in list(direct.get("tools", ())):
        if tool.pop("execution", {}).get("taskSupport") == "required":
            direct["tools"].remove(tool)

    # Masking: a failure stays a failure, with the same code, but its words may hold secrets.
    if not pass_errors:
        for answer in (direct, hosted):
            answer.get("error", {}).pop("message", None)
            if answer.get("isError"):
                del answer["content"]
