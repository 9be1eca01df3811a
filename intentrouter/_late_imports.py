"""Finishing, before a fork, the imports that the core puts off until their first use.

A child that is forked while another thread imports a module inherits that module's lock, held by
a thread that it does not have. It would hang for ever on the same import.
"""

import os
import threading
from importlib import import_module

_MODULES = (
    "._router.check",
    "._matching.explain",
    "._payloads.members",
    "._payloads.round_trips",
    "._payloads.schemas",
    "._payloads.strict",
    "._payloads.unenforced",
    "._router.stream",
    ".wire._declared",
    "concurrent.futures",
    "difflib",
    "hmac",
    "importlib.metadata",
    "ipaddress",
    "tomllib",
)


def _before_fork() -> None:
    """Import them all, so that no other thread is inside one of them or can start on one."""
    if threading.active_count() > 1:
        for name in _MODULES:
            import_module(name, __package__)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
