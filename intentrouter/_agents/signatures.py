"""Whether a function under `@agent` takes the context, when decorators may stand in between."""

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

_CONTEXT_NAMES = ("context", "ctx")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def takes_context(function: Callable[..., Any], name: str) -> bool:
    """Raises `TypeError` if it takes neither `(env)` nor `(env, context)`."""
    signature = deciding_signature(function)
    parameters = list(signature.parameters.values())
    if inspect.isclass(function) or (parameters and parameters[0].name == "self"):
        raise TypeError(
            f"@agent is for plain functions, and {name!r} is a class or a method. "
            "Subclass BaseAgent instead."
        )
    # A second parameter with a default, as in `lambda env, n=n`, is the function's own business.
    wanted = any(
        second.default is second.empty or second.name in _CONTEXT_NAMES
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
    if is_wrapper and wanted and not _is_plainly_the_context(parameters[1]):
        raise TypeError(
            f"A decorator hides whether agent {name!r} takes the context as "
            f"{parameters[1].name!r}. If it does, name that parameter `context`. If the decorator "
            "supplies it, have the decorator's wrapper take (env) and not (*args)."
        )
    return wanted


def _is_plainly_the_context(parameter: Parameter) -> bool:
    return parameter.name in _CONTEXT_NAMES or "AgentContext" in str(parameter.annotation)


def deciding_signature(function: Any) -> Signature:
    """What is called decides, unless it is a wrapper that passes on whatever it is given."""
    if not _takes_anything(function):
        return inspect.signature(function, follow_wrapped=False)
    if hasattr(function, "__wrapped__") and not inspect.ismethod(function):
        return deciding_signature(function.__wrapped__)
    return inspect.signature(function)


def _takes_anything(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # one written in C, such as `functools.cache`
        return True
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return is_open and sum(each.kind in _POSITIONAL for each in parameters) < 2
