"""The official Python SDK or FastMCP in its fastest ordinary set-up: JSON replies, uvloop, httptools, no log."""

import logging
import sys

from benchmarks.workloads import register


def main(library, workload, mode, port):
    options = {"json_response": True, "stateless_http": mode == "stateless"}
    if library == "sdk":
        from mcp.server.mcpserver import MCPServer

        register(server := MCPServer("bench", log_level="ERROR"), workload)
    else:
        from fastmcp import FastMCP

        register(server := FastMCP("bench"), workload)
    logging.disable(logging.WARNING)
    if mode == "stdio":
        server.run()
        return
    import uvicorn

    app = server.streamable_http_app(**options, max_sessions=None) if library == "sdk" else server.http_app(**options)
    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", access_log=False, log_level="error")


main(*sys.argv[1:])
