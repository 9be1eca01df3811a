"""The exceptions that a contract lists in `raises`: as errors, and raised again from those.

The error's details hold the exception's state, so that it survives a store or a link.
"""

import inspect
import typing
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import MemberDescriptorType
from typing import Any
from uuid import UUID

from cattrs import Converter

from .._logs import describe
from .._payloads.building import payload_builder
from .._values.contracts import Contract
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse, IntentError
from ..wire import to_dict

_SCALARS = {cls.__name__: cls for cls in (Decimal, UUID, date, datetime, time, timedelta)}
_CONTAINERS = {cls.__name__: cls for cls in (list, tuple, set, frozenset, dict)}


def rejection(exception: Exception, converter: Converter) -> ErrorInfo:
    cls = type(exception)
    details: dict[str, Any] = {"rejection": cls.__name__}
    with suppress(Exception):  # then it can be raised again only in this process
        details["state"] = _state(exception, converter)
    message = describe(exception, with_text=True)
    return ErrorInfo(ErrorCode.REJECTED, message, details=details, exception=exception)


def exception_for(
    failure: AgentResponse, contract: Contract[Any, Any] | None, converter: Converter
) -> Exception:
    """What `call` raises."""
    error = failure.error
    assert error is not None
    if contract is not None and error.code is ErrorCode.REJECTED:
        if isinstance(error.exception, contract.raises):
            return error.exception
        # The state has come from another process, so it may be anything.
        with suppress(Exception):
            return _rebuilt(error.details["state"], contract.raises, converter)
    raised = IntentError(failure)
    raised.__cause__ = error.exception
    return raised


def _state(exception: Exception, converter: Converter) -> dict[str, Any]:
    attributes, declared = _attributes(exception), _declared(type(exception))
    names = {id(value): name for name, value in attributes.items()}
    state = {
        "classes": [_full_name(each) for each in type(exception).__mro__],
        "attributes": {
            name: _form(value, declared.get(name), converter) for name, value in attributes.items()
        },
        "args": [
            {"as": names[id(each)]} if id(each) in names else _form(each, None, converter)
            for each in exception.args
        ],
    }
    to_dict(state)  # raises if the wire could not carry it
    return state


def _attributes(exception: Exception) -> dict[str, Any]:
    found = dict(vars(exception))
    for cls in type(exception).__mro__:
        for name, slot in vars(cls).items():
            if isinstance(slot, MemberDescriptorType) and hasattr(exception, name):
                value = getattr(exception, name)
                # A built-in's field, such as `OSError.filename`, reads as None when it is not set.
                if value is not None or cls.__module__ != "builtins":
                    found[name] = value
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _form(value: Any, declared: Any, converter: Converter) -> dict[str, Any]:
    """JSON from which `_value` builds an equal value. Raises if there is none."""
    cls = type(value)
    if cls in (str, int, float, bool) or value is None:
        return {"value": value}
    if cls in _SCALARS.values():
        return {"value": to_dict(value, converter=converter), "type": cls.__name__}
    if declared is not None:
        with suppress(Exception):  # `__init__` may keep something else under a parameter's name
            build = payload_builder(converter, declared, forbid_extra=False)
            data = to_dict(value, converter=converter)
            if type(built := build(data)) is cls and built == value:
                return {"value": data, "type": "declared"}
    if cls not in _CONTAINERS.values():
        raise TypeError(f"Nothing says how to build a {cls.__name__} again.")
    items = value.items() if cls is dict else value
    return {"value": [_form(each, None, converter) for each in items], "type": cls.__name__}


def _value(form: Any, declared: Any, converter: Converter) -> Any:
    kind, data = form.get("type"), form["value"]
    if kind is None:
        return data
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](_value(each, Any, converter) for each in data)
    return payload_builder(converter, _SCALARS.get(kind, declared), forbid_extra=False)(data)


def _rebuilt(state: Any, raises: tuple[type[Exception], ...], converter: Converter) -> Exception:
    cls = _listed(state["classes"], raises)
    declared = _declared(cls)
    attributes = {
        name: _value(form, declared.get(name, Any), converter)
        for name, form in state["attributes"].items()
        if not (name.startswith("__") or inspect.isroutine(getattr(cls, name, None)))
    }
    args = [
        attributes[form["as"]] if "as" in form else _value(form, Any, converter)
        for form in state["args"]
    ]
    # The class's own `__new__` may want arguments, as its `__init__` does.
    built_in: Any = next(each for each in cls.__mro__ if _is_built_in(each))
    exception: Exception = built_in.__new__(cls)
    for name, each in {**attributes, "args": tuple(args)}.items():
        object.__setattr__(exception, name, each)
    return exception


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _listed(names: list[str], raises: tuple[type[Exception], ...]) -> type[Exception]:
    """The nearest of those classes that is listed. The caller may have it in another module."""
    known = {_full_name(each): each for each in raises}
    for name in names:
        if name in known:
            return known[name]
    for name in names:
        if alike := [each for each in raises if each.__qualname__ == name.partition(":")[2]]:
            (only,) = set(alike)  # of two, nobody can say which
            return only
    raise LookupError(names)


def _is_built_in(cls: type) -> bool:
    return cls.__module__ == "builtins" and issubclass(cls, Exception)


def _declared(cls: type) -> dict[str, Any]:
    """The types of an exception's attributes, from its class or from its `__init__`."""
    types: dict[str, Any] = {}
    for source in (cls.__init__, cls):  # type: ignore[misc]
        with suppress(NameError, TypeError, AttributeError):
            types |= typing.get_type_hints(source)
    return types
