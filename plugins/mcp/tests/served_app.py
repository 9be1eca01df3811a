"""The router that the tests of `intentrouter mcp` serve."""

from __future__ import annotations

import asyncio
import atexit
import os
import subprocess
import sys
import threading
import time
from dataclasses import InitVar, dataclass, field
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import pydantic

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorInfo,
    Router,
    RoutingOptions,
    agent,
    make_converter,
)

T = TypeVar("T")


def shout(when):
    print(f"print {when}")
    os.write(1, f"write {when}\n".encode())


shout("on import")
atexit.register(shout, "at exit")


class Noisy(BaseAgent):
    definition = AgentDefinition("noisy", ["noise"])
    stuck = threading.Event()

    def on_start(self):
        shout("on start")

    def handle_intent(self, env):
        if env.payload.get("hang"):
            self.stuck.set()
            while not self.context.is_stopping():
                time.sleep(0.01)
            os.write(1, b"told to stop\n")
            threading.Event().wait()
        if env.payload.get("after_hang"):
            self.stuck.wait(60)
        shout("in a call")
        subprocess.run([sys.executable, "-c", "print('a child')"], check=True)
        return AgentResponse.success({"stdin": sys.stdin.read()})

    def on_stop(self, reason):
        shout("on stop")


class Colour(Enum):
    RED = "red"


@dataclass
class Cat:
    lives: int


@attrs.frozen
class Dog:
    _name: str
    size: Literal["big", "small"] = "big"


@dataclass
class Tree:
    children: list[Tree]


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Computed:
    seed: InitVar[int]
    limit: int = None
    double: int = field(init=False)

    def __post_init__(self, seed):
        self.double = 2 * seed


class Options(TypedDict):
    colour: Colour
    tags: NotRequired[set[str]]


class Point(NamedTuple):
    x: float
    y: float = 0


class Model(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId", gt=0)
    friend: Model | None = None


@dataclass
class Mixed:
    model: Model
    price: Decimal
    when: datetime | date
    path: Path


@dataclass
class Reminder:
    after: timedelta
    text: str


class Awkward(pydantic.BaseModel):
    """pydantic's own schema for it has formats and a pattern that JavaScript refuses."""

    model_config = pydantic.ConfigDict(regex_engine="python-re")

    naive: datetime
    clock: time_of_day
    wait: timedelta
    code: str = pydantic.Field(pattern=r"(?i)(?P<letters>[a-z]+)\d+\Z")
    link: pydantic.AnyUrl
    price: Decimal
    pair: tuple[int, str]
    anything: list
    table: dict


KINDS = {
    "awkward": Awkward,
    "pet": Cat | Dog,
    "tree": Tree,
    "box": Box[int],
    "computed": Computed,
    "options": Options,
    "point": Point,
    "model": Model,
    "mixed": Mixed,
    "reminder": Reminder,
    "counts": dict[int, bool],
    "maybe": int | None,
}


def mirror(capability, name, **fields):
    return agent(capability, name=name, **fields)(lambda env: env.payload)


def namer(intent):
    return agent(intent, name=f"names-{intent[:50]}")(lambda env: str(env.intent))


@dataclass
class Refund:
    order: int
    amount: float


@dataclass
class Exchange:
    order: int
    size: Literal["big", "small"]


@dataclass
class Counts:
    by_order: dict[int, set[str]]


class Desk(BaseAgent):
    definition = AgentDefinition(
        "desk",
        [
            Capability(
                "ticket", when={"kind": "refund"}, input=Refund, output=Cat, description="Pays."
            ),
            Capability(
                "ticket",
                when={"kind": ["swap", "exchange"], "user.vip": True},
                input=Exchange,
                output=Counts,
            ),
            Capability("shaped", when={"n": 1}, input=dict[str, int], output=dict[int, set[int]]),
            Capability("shaped", when={"api_key": "sesame"}),
            Capability("shaped", input=list[int], description="Takes a list."),
        ],
    )

    def handle_intent(self, env):
        match env.payload:
            case Refund():
                return AgentResponse.success(Cat(9))
            case Exchange(order, size):
                return AgentResponse.success(Counts({order: {size}}))
            case {"n": 1}:
                return AgentResponse.success({1: {2}})
        return AgentResponse.success(env.payload)


@agent("talk")
def talk(env, context):
    for data in env.payload["events"]:
        context.publish(object() if data == "opaque" else data)
    return {"was_streamed": context.is_streaming()}


@agent("relay")
def relay(env, context):
    """Emits `inner`, and leaves a file if it gets to go on afterwards."""
    response = context.emit_intent(env.payload["inner"], env.payload)
    if "folder" in env.payload:
        Path(env.payload["folder"], "went_on").touch()
    return response


@agent("give_up")
def give_up(env):
    raise asyncio.CancelledError


@agent("gate", effects="once")
def gate(env, context):
    """Waits for a file named `open`, and leaves files that say what it has seen."""
    folder, name = Path(env.payload["folder"]), env.payload["name"]
    (folder / f"{name}.began").touch()
    context.publish("At the gate.")
    while not (folder / "open").exists():
        if context.is_stopping():
            (folder / f"{name}.stopping").touch()
        time.sleep(0.01)
    return name


empty = Router()
pair = threading.Barrier(2)
converter = make_converter()
converter.register_structure_hook(timedelta, lambda value, _: timedelta(seconds=value))
converter.register_unstructure_hook(timedelta, timedelta.total_seconds)

router = Router(
    [
        Noisy(),
        gate,
        talk,
        relay,
        give_up,
        Desk(),
        *(mirror(f"type.{name}", name, input=kind, output=kind) for name, kind in KINDS.items()),
        mirror(Capability("type.closed", input=Box[Model], forbid_extra=True), "closed"),
        *map(namer, ["a", "a@2.0", "a_v2.0", "b@3.*", "c@*", "café/x", "long" * 40, "any.*"]),
        *map(namer, ["x.y", "x_y", "human.ask"]),
        mirror("direct", "first", output=Cat, description="The first.", node_priority=1),
        mirror("direct", "second", input=Dog, description="The second."),
        agent("chain", name="down", output=Cat)(lambda env: ErrorInfo("DOWN", "Not today.")),
        mirror("chain", "up", input=Dog, output=Dog),
        agent("refuse", name="refuse")(lambda env: ErrorInfo("NO_TEA", "The pot is empty.")),
        agent("crash", name="crash")(lambda env: {}["sesame"]),
        agent("opaque", name="opaque")(lambda env: {"it": object()}),
        agent("broken_text", name="broken_text")(lambda env: "\ud800"),
        agent("meet", name="meet")(lambda env: pair.wait(60)),
    ],
    routes={"chain": RoutingOptions(strategy="fallback")},
    converter=converter,
)
