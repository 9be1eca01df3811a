"""Whether a function under `@agent` takes the context, when decorators may stand in between."""

import inspect
import traceback
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def takes_context(function: Callable[..., Any], name: str) -> bool:
    """Raises `TypeError` if it takes neither `(env)` nor `(env, context)`."""
    signature = _deciding_signature(function)
    parameters = list(signature.parameters.values())
    if inspect.isclass(function) or (parameters and parameters[0].name == "self"):
        raise TypeError(
            f"@agent is for plain functions, and {name!r} is a class or a method. "
            "Subclass BaseAgent instead."
        )
    # A second parameter with a default, as in `lambda env, n=n`, is the function's own business.
    wanted = any(
        second.default is second.empty or second.name in ("context", "ctx")
        for second in parameters[1:2]
        if second.kind in _POSITIONAL
    )
    # A decorator that passes its arguments on may add the ones that are missing.
    is_wrapper = hasattr(function, "__wrapped__") and _takes_anything(function)
    bind = signature.bind_partial if is_wrapper else signature.bind
    try:
        bind(*[None] * (2 if wanted else 1))
    except TypeError:
        raise TypeError(
            f"Agent {name!r} must take (env) or (env, context), not {signature}."
        ) from None
    return wanted


def _deciding_signature(function: Any) -> Signature:
    """What is called decides, unless it is a wrapper that passes on whatever it is given."""
    if not _takes_anything(function):
        return inspect.signature(function, follow_wrapped=False)
    if hasattr(function, "__wrapped__") and not inspect.ismethod(function):
        return _deciding_signature(function.__wrapped__)
    return inspect.signature(function)


def _takes_anything(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # one written in C, such as `functools.cache`
        return True
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return is_open and sum(each.kind in _POSITIONAL for each in parameters) < 2


def is_surplus_argument(error: TypeError, function: Callable[..., Any]) -> bool:
    """Whether a decorator supplied the second argument, so that ours was one too many.

    No signature shows that of a wrapper with `*args`. The wrapped function has not run.
    """
    wrapped = inspect.unwrap(function)
    if wrapped is function or not inspect.isfunction(wrapped):
        return False
    has_run = any(
        frame.f_code is wrapped.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    refusals = (f"{wrapped.__qualname__}() takes ", f"{wrapped.__qualname__}() got multiple ")
    return not has_run and str(error).startswith(refusals)
