"""The exceptions that a contract lists in `raises`: as errors, and raised again from those.

The error's details hold the exception's state, so that it survives a store or a link.
"""

import typing
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cattrs import Converter

from .._logs import describe
from .._payloads.building import payload_builder
from .._payloads.faults import PayloadError
from .._values.contracts import Contract
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, IntentRouterError
from .._values.response import AgentResponse, IntentError
from ..wire import to_dict

_SCALARS = {cls.__name__: cls for cls in (Decimal, UUID, date, datetime, time, timedelta)}


def rejection(exception: Exception, converter: Converter) -> ErrorInfo:
    cls = type(exception)
    details: dict[str, Any] = {"rejection": cls.__name__}
    with suppress(IntentRouterError):  # then it can be raised again only in this process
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
        with suppress(LookupError, TypeError, AttributeError, PayloadError, IntentRouterError):
            return _rebuilt(error.details["state"], contract.raises, converter)
    raised = IntentError(failure)
    raised.__cause__ = error.exception
    return raised


def _state(exception: Exception, converter: Converter) -> dict[str, Any]:
    parts: Any = object.__getstate__(exception)  # a dict, or that and one of the slots
    attributes = {
        name: value
        for part in (parts if isinstance(parts, tuple) else [parts])
        for name, value in (part or {}).items()
        if not name.startswith("__")
    }
    declared = _declared(type(exception))

    def form(value: Any, type_: Any = None) -> dict[str, Any]:
        if type(value) in _SCALARS.values():
            return {"value": to_dict(value, converter=converter), "type": type(value).__name__}
        if type_ is not None:
            return {"value": to_dict(value, converter=converter), "type": "declared"}
        if not isinstance(value, str | int | float | list | tuple | dict | None):
            raise IntentRouterError  # it would come back as a dict
        return {"value": to_dict(value, converter=converter, exact=True)}

    names = {id(value): name for name, value in attributes.items()}
    return {
        "classes": [each.__name__ for each in type(exception).__mro__],
        "attributes": {name: form(value, declared.get(name)) for name, value in attributes.items()},
        "args": [
            {"as": names[id(each)]} if id(each) in names else form(each) for each in exception.args
        ],
    }


def _rebuilt(state: Any, raises: tuple[type[Exception], ...], converter: Converter) -> Exception:
    known = {each.__name__: each for each in raises}
    cls = [known[name] for name in state["classes"] if name in known][0]  # noqa: RUF015
    declared = _declared(cls)

    def value(form: Any, name: str = "") -> Any:
        type_ = _SCALARS.get(form["type"], declared.get(name, Any)) if "type" in form else Any
        return payload_builder(converter, type_, forbid_extra=False)(form["value"])

    attributes = {name: value(form, name) for name, form in state["attributes"].items()}
    exception = cls.__new__(cls)
    args = [attributes[form["as"]] if "as" in form else value(form) for form in state["args"]]
    for name, each in {**attributes, "args": tuple(args)}.items():
        if not name.startswith("__"):
            object.__setattr__(exception, name, each)
    return exception


def _declared(cls: type) -> dict[str, Any]:
    """The types of an exception's attributes, from its class or from its `__init__`."""
    types: dict[str, Any] = {}
    for source in (cls.__init__, cls):  # type: ignore[misc]
        with suppress(NameError, TypeError):
            types |= typing.get_type_hints(source)
    return types
