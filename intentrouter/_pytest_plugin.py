"""The `agent_harness` fixture. pytest finds this module by its entry point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from ._agents.protocol import AnyAgent
from .testing import Harness


@pytest.fixture
def agent_harness() -> Iterator[Callable[..., Harness]]:
    """Builds started `intentrouter.testing.Harness` objects, and closes them after the test."""
    with ExitStack() as harnesses:

        def build(*agents: AnyAgent | str, **router_arguments: Any) -> Harness:
            return harnesses.enter_context(Harness(*agents, **router_arguments))

        yield build
