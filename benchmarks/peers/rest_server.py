"""`FastMCP.from_openapi`, in the set-up of python_server.py. Arguments: a description, the API's URL and a port."""

import json
import logging
import sys
from pathlib import Path

import httpx2
import uvicorn
from fastmcp import FastMCP


def main(description, url, port):
    client = httpx2.AsyncClient(base_url=url, trust_env=False)
    server = FastMCP.from_openapi(json.loads(Path(description).read_text()), client)
    logging.disable(logging.WARNING)
    app = server.http_app(json_response=True, stateless_http=True)
    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", access_log=False, log_level="error")


main(*sys.argv[1:])
