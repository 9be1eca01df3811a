"""What plugins have asked for one request or one attempt. Most have the empty one."""

from collections.abc import Mapping
from typing import Any

import attrs

from .._values.mappings import EMPTY
from .._values.response import AgentResponse


@attrs.frozen
class AskedOfRequest:
    recorded: AgentResponse | None = None
    pinned: tuple[str, ...] = ()
    skips_admit: bool = False
    as_root: bool = False


@attrs.frozen
class AskedOfAttempt:
    recorded: AgentResponse | None = None
    may_repeat: bool = False
    services: Mapping[Any, Any] = EMPTY
    separate_services: bool = False
    transaction: bool = False


USUAL_REQUEST, USUAL_ATTEMPT = AskedOfRequest(), AskedOfAttempt()
