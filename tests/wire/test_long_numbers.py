"""A JSON number keeps its digits on the way to a Decimal, or is refused."""

import copy
import json
import pickle
from decimal import Decimal

import pydantic
import pytest

from intentrouter import Router, WireError, agent, wire

LONG = ["1.123456789012345678", "1.000000000000000001", "12345678901234567.89", "1e-400"]


def loaded(number):
    return wire.load_envelope(f'{{"intent": "a", "payload": {number}}}')


def routed(envelope, type_):
    with Router([agent("a", name="a", input=type_)(lambda env: env.payload)]) as router:
        return router.route(envelope)


@pytest.mark.parametrize("number", ["0.1", "19.90", "1234567890123.45", "1e-7", "9" * 30])
def test_a_decimal_gets_the_number_that_was_written(number):
    assert routed(loaded(number), Decimal).payload == Decimal(number)


@pytest.mark.parametrize("number", LONG)
def test_a_decimal_refuses_a_number_that_a_float_has_rounded(number):
    (fault,) = routed(loaded(number), Decimal).error.details["errors"]
    assert "write it as a string" in fault["message"]
    assert routed(loaded(f'"{number}"'), Decimal).payload == Decimal(number)


def test_so_it_does_if_the_host_has_read_the_json():
    envelope = wire.load_envelope({"intent": "a", "payload": json.loads(LONG[0])})
    assert routed(envelope, Decimal).error.code == "VALIDATION_ERROR"


@pytest.mark.parametrize("number", LONG)
def test_a_models_decimal_keeps_the_digits(number):
    model = pydantic.create_model("Payment", amount=(Decimal, ...))
    assert routed(loaded(f'{{"amount": {number}}}'), model).payload.amount == Decimal(number)


def test_an_integer_refuses_a_fraction_however_small():
    assert routed(loaded("1.000000000000000001"), int).error.code == "VALIDATION_ERROR"


@pytest.mark.parametrize("number", LONG)
def test_to_others_it_is_the_nearest_float(number):
    envelope, nearest = loaded(number), float(number)
    assert routed(envelope, float).payload == routed(envelope, None).payload == nearest
    assert pickle.loads(pickle.dumps(envelope.payload)) == copy.copy(envelope.payload) == nearest
    assert json.loads(wire.dump_envelope(envelope))["payload"] == nearest


@pytest.mark.parametrize("number", LONG)
def test_an_exact_dump_does_not_round_it(number):
    with pytest.raises(WireError, match="lose some of its digits"):
        wire.dump_envelope(loaded(number), exact=True)


def test_a_float_that_was_written_with_17_digits_is_sent_on():
    assert wire.to_dict(loaded("0.10000000000000001").payload, exact=True) == 0.1


def test_a_field_of_the_format_takes_a_long_number():
    text = f'{{"intent": "a", "routing": {{"timeout": {LONG[0]}}}}}'
    assert wire.load_envelope(text).routing.timeout == float(LONG[0])
