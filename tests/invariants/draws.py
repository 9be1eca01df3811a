"""What the machine draws, and the reference model of who serves a request."""

from typing import NamedTuple

from hypothesis import strategies as st

MAX_DEPTH, MAX_HOPS = 3, 12
INTENTS = ["a.x", "a.y", "a.b.z", "c"]
PATTERNS = [*INTENTS, "a.b.*", "a.*", "*"]  # of those that match an intent, the earlier is closer
CONDITIONS = [{"kind": "x"}, {"kind": ["x", 1]}, {"kind": True}, {"kind": "x", "tags.name": "t"}]
PAYLOADS = [
    {"kind": "x", "tags": [{"name": "s"}, {"name": "t"}]},
    {"kind": "x"},
    {"kind": 1},
    {"kind": True},
    {},
]
OUTCOMES = ["ok"] * 4 + ["flaky"] * 3 + ["soft", "final", "raise", "junk", "unwrap", "die"]


class Spec(NamedTuple):
    name: str
    pattern: str
    when: dict
    priority: int
    remote: bool
    is_async: bool
    timeout: float | None
    emits: list
    outcomes: list  # of its calls, in turn
    broken_hook: str | None


class Order(NamedTuple):
    """A root request, and how its sender behaves."""

    intent: str
    strategy: str
    payload: dict
    reader: str | None = None
    abort_at: int | None = None  # the call, counted from 0, in which the request is aborted
    key: str | None = None


intents, payloads = st.sampled_from(INTENTS), st.sampled_from(PAYLOADS)
# PARALLEL leaves calls running behind the response, so it has a rule of its own.
strategies = st.sampled_from(["direct", "fallback", "broadcast", "gather"])
specs = st.builds(
    Spec,
    name=st.sampled_from("pqrstuvw"),
    pattern=st.sampled_from([*PATTERNS, "a.*", "*"]),
    when=st.sampled_from([{}] * 5 + CONDITIONS),
    priority=st.integers(0, 1),
    remote=st.booleans(),
    is_async=st.booleans(),
    timeout=st.sampled_from([None, None, 600]),
    emits=st.lists(st.tuples(intents, strategies), max_size=2),
    outcomes=st.just(["flaky", "ok"]) | st.lists(st.sampled_from(OUTCOMES), min_size=1, max_size=3),
    broken_hook=st.sampled_from([None] * 8 + ["start", "pause", "resume", "error", "stop"]),
)
readers = st.sampled_from([None, "listener", "stream"])
abort_points = st.sampled_from([None] * 6 + [0, 1, 3])


def orders(keys):
    return st.builds(Order, intents, strategies, payloads, readers, abort_points, keys)


def values_at(value, keys):
    if isinstance(value, list):
        return [found for item in value for found in values_at(item, keys)]
    if not keys:
        return [value]
    return values_at(value[keys[0]], keys[1:]) if keys[0] in value else []


def meets(payload, when):
    def typed(values):  # since True == 1
        return {(type(each), each) for each in values}

    return all(
        typed(values_at(payload, path.split("."))) & typed(values_at(wanted, []))
        for path, wanted in when.items()
    )


def expected_candidates(registered, intent, strategy, payload):
    def serves(spec):
        by_prefix = spec.pattern.endswith("*") and intent.startswith(spec.pattern[:-1])
        return (spec.pattern == intent or by_prefix) and meets(payload, spec.when)

    def rank(spec):
        return PATTERNS.index(spec.pattern), -len(spec.when), spec.remote, spec.priority, spec.name

    ranked = sorted(filter(serves, registered), key=rank)
    if strategy != "fallback":
        ranked = [spec for spec in ranked if spec.pattern != "*"] or ranked
    return [spec.name for spec in ranked]
