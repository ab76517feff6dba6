"""`breakpoint()` in a plugin's process, which has no terminal."""

import os
import sys
from typing import Any


def skip_breakpoints() -> None:
    """pdb would read the end of its input and fail the call. A debugger that the environment names is left alone."""
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _say_how_to_stop


def _say_how_to_stop(*_: Any, **__: Any) -> None:
    frame = sys._getframe(1)
    print(
        f"breakpoint() at {frame.f_code.co_filename}:{frame.f_lineno} was skipped, since a plugin has no terminal; "
        "to stop there, run `python -m mcphost.sdk.debug PLUGIN TOOL [JSON]`",
        file=sys.stderr,
    )
