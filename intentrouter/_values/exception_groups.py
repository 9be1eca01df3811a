"""Seeing what an exception means when a task group has wrapped it, or a task was cancelled."""

import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions in a group, at any depth. Any other exception is its own one leaf."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from leaves(each)
    else:
        yield error


def raise_if_propagated(error: BaseException, types: tuple[type[BaseException], ...]) -> None:
    """One from a group is raised by itself, so that the host's plain `except` catches it."""
    for each in (error, *leaves(error)):
        if isinstance(each, types):
            raise each


def as_fault(error: BaseException) -> Exception | None:
    """The exception as a failure of the code that raised it. None for Ctrl-C and its like.

    Only an `await` receives the host's cancellation, so in a plain call it is the agent's own.
    """
    if isinstance(error, Exception):
        return error
    fault: Exception
    if isinstance(error, BaseExceptionGroup):
        faults = [each for each in map(as_fault, error.exceptions) if each is not None]
        if len(faults) < len(error.exceptions):
            return None
        fault = ExceptionGroup(error.message, faults)
    elif (asyncio := sys.modules.get("asyncio")) and isinstance(error, asyncio.CancelledError):
        fault = CancelledError(*error.args)  # the same name, but an Exception
    else:
        return None
    fault.__cause__ = error
    return fault.with_traceback(error.__traceback__)
