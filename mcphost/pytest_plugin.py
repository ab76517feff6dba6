"""The fixture that pytest finds wherever mcphost is installed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mcphost.testing import PluginClient


@pytest.fixture
def start_plugin() -> Iterator[Callable[..., "PluginClient"]]:
    """Starts a plugin for one test. It takes the arguments of mcphost.testing.PluginClient, and returns one."""
    from mcphost.testing import PluginClient  # here, so that other test runs do not pay for importing the host

    with contextlib.ExitStack() as running:

        def start(*arguments: Any, **options: Any) -> PluginClient:
            return running.enter_context(PluginClient(*arguments, **options))

        yield start
