"""numpy's scalars count as Python's numbers and booleans."""

from dataclasses import make_dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Literal

import numpy as np
import pytest

from intentrouter import Router, WireError, agent, wire

Level = IntEnum("Level", ["LOW", "HIGH"])
FITS = [
    (int, np.int64(3), 3),
    (int, np.uint8(3), 3),
    (float, np.float32(0.5), 0.5),
    (float, np.int16(2), 2.0),
    (float, np.array(0.5), 0.5),
    (bool, np.True_, True),
    (int | float, np.float32(3), 3.0),
    (int | bool, np.False_, False),
    (Literal[1, True], np.True_, True),
    (dict[int, int], {np.int64(1): np.int8(2)}, {1: 2}),
]


def returning(type_, value):
    with Router([agent("x", name="scorer", output=type_)(lambda env: value)]) as router:
        return router.send("x")


@pytest.mark.parametrize(
    ("type_", "value", "built"),
    [*FITS, (Level, np.int64(2), Level.HIGH), (Decimal, np.int32(2), Decimal(2))],
)
def test_a_scalar_is_built_as_pythons_own(type_, value, built):
    assert repr(returning(type_, value).unwrap()) == repr(built)


@pytest.mark.parametrize(("type_", "value", "built"), FITS)
def test_an_instance_may_hold_a_scalar_and_be_written(type_, value, built):
    holder = make_dataclass("Holder", [("it", type_)])
    assert wire.to_dict(returning(holder, holder(value)).unwrap()) == wire.to_dict(holder(built))


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        (int, np.True_),
        (int, np.float32(0.5)),
        (int, np.timedelta64(3, "s")),
        (bool, np.int8(1)),
        (float, np.float32("nan")),
        (float, np.complex64(1)),
        (float, np.array([0.5])),
        (Level, np.True_),
    ],
)
def test_a_scalar_is_refused_where_pythons_own_would_be(type_, value):
    assert returning(type_, value).error.code == "INVALID_RESPONSE"


def test_the_wire_writes_scalars_in_a_payload_with_no_type():
    written = wire.to_dict([np.int64(3), np.float32(0.5), np.float64(1), np.True_, np.str_("a")])
    assert repr(written) == "[3, 0.5, 1.0, True, 'a']"
    with pytest.raises(WireError, match="NaN"):
        wire.to_dict(np.float32("nan"))
