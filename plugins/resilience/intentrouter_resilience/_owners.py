"""Reading `per`, which says who shares an allowance."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from operator import attrgetter
from types import FunctionType

from intentrouter import IntentEnvelope
from intentrouter.plugin_kit import did_you_mean

Per = Callable[[IntentEnvelope], object]

_PER: dict[str, Per] = {
    "tenant": lambda env: env.context.tenant_id,
    "user": lambda env: (env.context.tenant_id, env.context.user_id),  # each tenant has its own ids
    "all": lambda env: None,
}


def read_per(per: object) -> tuple[Per, str]:
    """The function, and a name for it that is the same in every process."""
    if isinstance(per, str):
        if (name := per.lower()) not in _PER:
            hint = did_you_mean(per, _PER)
            raise ValueError(
                f'per must be "tenant", "user", "all" or a function, not {per!r}.{hint}'
            )
        return _PER[name], name
    if not callable(per) or inspect.iscoroutinefunction(per):
        raise TypeError('per must be "tenant", "user", "all" or a plain function of the envelope.')
    marks = [each for each in _marks(per) if _is_plain(each)]
    return per, f"{_name(per)}:{digest(marks)}" if marks else _name(per)


def digest(value: object) -> str:
    """For a part of a key that may be of any length, or a secret such as an API key."""
    return sha256(ascii(str(value)).encode()).hexdigest()[:32]


def _name(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _marks(function: object) -> Iterator[object]:
    """What tells it from others of its name. Not its line or bytecode, which deployments change."""
    if isinstance(function, attrgetter):
        yield repr(function)
    elif isinstance(function, partial):
        yield _name(function.func)
        yield from _marks(function.func)
        yield from (*function.args, *function.keywords.items())
    elif isinstance(function, FunctionType) and "<" in function.__qualname__:  # lambda, or nested
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items())
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
        if function.__name__ == "<lambda>":
            yield function.__code__.co_names
            for step in dis.get_instructions(function):
                if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                    yield step.argval


def _is_plain(value: object) -> bool:
    """Is it written alike in every process?"""
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in (str, int)
