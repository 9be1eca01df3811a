import dataclasses
import enum
import json
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime
from decimal import Decimal
from types import MappingProxyType
from uuid import UUID

import attrs
import cattrs
import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    Capability,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    Permission,
    WireError,
    wire,
)


@attrs.define
class Item:
    sku: str
    due: date


@dataclasses.dataclass
class Box:
    inside: object


class Colour(enum.Enum):
    RED = "red"


class Size(enum.StrEnum):
    BIG = "big"


def dump(payload, **options):
    return wire.dump_envelope(IntentEnvelope.create("a", payload), **options)


def refusal(payload, **options):
    with pytest.raises(WireError) as caught:
        dump(payload, **options)
    return caught.value


def nested(depth, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Box([Item("tea", date(2030, 1, 31))]), {"inside": [{"sku": "tea", "due": "2030-01-31"}]}),
        (datetime(2030, 1, 31, tzinfo=UTC), "2030-01-31T00:00:00+00:00"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Decimal("1.10"), "1.10"),
        ({Size.BIG: Colour.RED}, {"big": "red"}),
        ((1, namedtuple("Pair", "x y")(2, 3)), [1, [2, 3]]),
        (MappingProxyType({"a": OrderedDict(b=1)}), {"a": {"b": 1}}),
        (type("Markup", (str,), {})("a"), "a"),
        (type("Count", (int,), {})(1), 1),
        (type("Ratio", (float,), {})(0.5), 0.5),
    ],
)
def test_a_payload_becomes_plain_data(value, plain):
    assert repr(wire.to_dict(value)) == repr(plain)
    assert wire.load_envelope(dump(value)).payload == plain


def test_a_pydantic_model_becomes_plain_data():
    pydantic = pytest.importorskip("pydantic")
    model = pydantic.create_model("Order", due=(date, ...))
    assert wire.to_dict([model(due="2030-01-31")]) == [{"due": "2030-01-31"}]


def test_a_converter_of_the_hosts_adds_types():
    converter = cattrs.Converter()
    converter.register_unstructure_hook(complex, lambda z: [z.real, z.imag])
    assert json.loads(dump({"z": 2j}, converter=converter))["payload"] == {"z": [0, 2]}
    assert wire.load_envelope({"intent": "a", "payload": 2j}, converter=converter).payload == [0, 2]


def test_a_converter_that_raises_is_reported_without_its_text():
    converter = cattrs.Converter()
    converter.register_unstructure_hook(complex, lambda z: int("MARKER"))
    error = refusal([2j], converter=converter)
    assert (error.path, "ValueError" in error.reason) == ("$.payload[0]", True)
    assert "MARKER" not in str(error)


UNFIT = {
    "nan": (float("nan"), "no NaN"),
    "infinity": (float("-inf"), "no NaN"),
    "huge": (-(10**4300), "too large"),
    "number key": ({1: "MARKER"}, "keys are strings, not int"),
    "null key": ({None: "MARKER"}, "keys are strings, not None"),
    "set": ({"MARKER"}, "set has no order"),
    "object": (ValueError("MARKER"), "type ValueError"),
}


@pytest.mark.parametrize(("value", "words"), UNFIT.values(), ids=UNFIT)
def test_what_json_cannot_hold_is_refused_with_its_path_and_not_its_value(value, words):
    error = refusal({"items": [0, {"a b": value}]})
    assert error.path == "$.payload.items[1]['a b']"
    assert words in error.reason
    assert "MARKER" not in str(error)


def test_a_cycle_is_refused_where_it_closes():
    payload = {"items": []}
    payload["items"].append(payload)
    assert str(refusal(payload)).startswith("$.payload.items[0]: The value contains itself.")


def test_a_cycle_through_a_class_is_refused():
    box = Box(None)
    box.inside = box
    assert "contains itself" in refusal({"box": box}).reason


def test_one_object_in_two_places_is_no_cycle():
    assert wire.to_dict([[1]] * 2) == [[1], [1]]


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"a": inner}])
def test_what_is_dumped_is_never_too_deep_to_load(wrap):
    assert wire.load_envelope(dump(nested(199, wrap))).payload == nested(199, wrap)
    for depth in (200, 100_000):
        error = refusal(nested(depth, wrap))
        assert "max_nesting" in error.reason
        assert len(error.path) < 100


def test_what_is_dumped_is_never_too_large_to_load():
    assert wire.load_envelope(dump(10**4300 - 1)).payload == 10**4300 - 1
    assert "max_bytes" in refusal("é" * 3_000_000).reason


def test_secrets_are_left_out_unless_asked_for():
    context = IntentContext(baggage={"API_Key": "MARKER", "locale": "fr"})
    metadata = IntentMetadata(headers={"Authorization": "MARKER"})
    envelope = IntentEnvelope(intent="a", payload={}, context=context, metadata=metadata)
    for write, value, count in [
        (wire.dump_envelope, envelope, 2),
        (wire.dump_context, context, 1),
        (wire.to_dict, {"embedded": envelope}, 2),
        (wire.to_dict, [context, metadata], 2),
    ]:
        assert "MARKER" not in str(write(value))
        assert "locale" in str(write(value))
        assert str(write(value, include_secrets=True)).count("MARKER") == count


def test_an_errors_exception_is_never_written():
    error = ErrorInfo("X", "Failed", exception=ValueError("MARKER"))
    expected = {"code": "X", "message": "Failed", "retryable": False, "final": False}
    assert wire.to_dict(error) == expected
    assert "MARKER" not in wire.dump_response(AgentResponse(payload=[error], error=error))


def test_a_tree_thousands_deep_loads_again():
    response = AgentResponse.success("leaf")
    for _ in range(1500):
        response = AgentResponse(attempts=[AgentResponse(follow_ups=[response])])
    assert wire.load_response(wire.dump_response(response)) == response


def test_a_definition_is_dumped_without_its_types():
    typed = AgentDefinition("a", [Capability("b", input=Item, output=Box, forbid_extra=True)])
    assert wire.load_definition(wire.dump_definition(typed)) == AgentDefinition("a", ["b"])


def test_a_permission_that_lost_its_validate_refuses_everything_however_often_it_travels():
    definition = AgentDefinition("a", [], permissions=[Permission("p", validate=lambda _: None)])
    for _ in range(2):
        definition = wire.load_definition(wire.dump_definition(definition))
        assert "loaded from JSON" in definition.permissions[0].validate({})


@pytest.mark.parametrize("kind", ["envelope", "response", "context", "definition"])
def test_dumping_the_wrong_kind_of_value_is_the_programmers_error(kind):
    with pytest.raises(TypeError, match=kind):
        getattr(wire, f"dump_{kind}")({})


def test_a_bare_object_is_refused_for_its_type():
    with pytest.raises(WireError, match="cannot hold a value of type object"):
        wire.to_dict({"sentinel": object()})
