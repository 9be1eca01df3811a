"""What the machine draws, and the reference model of who serves a request."""

from typing import NamedTuple

from hypothesis import strategies as st

from intentrouter import IntentEnvelope, RoutingOptions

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
REFUSALS = ["flaky", "soft", "final"]  # errors by which an agent says that it did nothing
OUTCOMES = [
    *["ok"] * 4,
    "flaky",
    "flaky",
    *REFUSALS,
    "unsure",
    "raise",
    "junk",
    "unfit",
    "unwrap",
    "die",
]
# An agent with this timeout hangs until it is given up, so it times out on any machine.
SHORT = 0.003
TIMEOUTS = [None] * 6 + [600] * 3 + [SHORT]
EFFECTS = [None, "once", "repeatable", "repeatable", "none"]
STRATEGIES = ["direct", "fallback", "broadcast", "gather", "parallel"]


class Spec(NamedTuple):
    name: str
    pattern: str
    when: dict
    effects: str | None
    priority: int
    remote: bool
    is_async: bool
    timeout: float | None
    emits: list
    outcomes: list  # of its calls, in turn
    broken_hook: str | None

    @property
    def is_once(self):
        return self.effects in (None, "once")

    @property
    def rank(self):
        return PATTERNS.index(self.pattern), -len(self.when), self.remote, self.priority


class Order(NamedTuple):
    """A root request, and how its sender behaves."""

    intent: str
    strategy: str
    payload: dict
    reader: str | None = None
    abort_at: int | None = None  # the call, counted from 0, in which the request is aborted
    key: str | None = None

    def envelope(self):
        return IntentEnvelope.create(
            self.intent,
            self.payload,
            routing=RoutingOptions(strategy=self.strategy),
            headers={"Idempotency-Key": self.key} if self.key else {},
        )


intents, payloads = st.sampled_from(INTENTS), st.sampled_from(PAYLOADS)
# A race leaves calls running behind the response, so it takes a router of its own.
strategies = st.sampled_from([each for each in STRATEGIES if each != "parallel"])
specs = st.builds(
    Spec,
    name=st.sampled_from("pqrstuvw"),
    pattern=st.sampled_from([*PATTERNS, "a.*", "*"]),
    when=st.sampled_from([{}] * 5 + CONDITIONS),
    effects=st.sampled_from(EFFECTS),
    priority=st.integers(0, 2),
    remote=st.booleans(),
    is_async=st.booleans(),
    timeout=st.sampled_from(TIMEOUTS),
    emits=st.lists(st.tuples(intents, strategies), max_size=2),
    outcomes=st.just(["flaky", "ok"]) | st.lists(st.sampled_from(OUTCOMES), min_size=1, max_size=3),
    broken_hook=st.sampled_from([None] * 8 + ["start", "pause", "resume", "error", "stop"]),
)
readers = st.sampled_from([None, "listener", "stream"])
abort_points = st.sampled_from([None] * 6 + [0, 1, 3])


keys = st.sampled_from("klmno")


def orders(keys):
    return st.builds(Order, intents, strategies, payloads, readers, abort_points, keys)


def rivals(random):
    """Three levels of agents that compete, each emitting to the next.

    Free draws seldom give a failure whose agent has both a rival and a follow-up.
    """
    names, specs = iter("pqrstuvw"), []
    levels = [("a.x", "a.y", [1, 2, 2, 3]), ("a.y", "c", [1, 1, 2]), ("c", None, [1, 1, 2])]
    for intent, below, counts in levels:
        for _ in range(random.choice(counts)):
            emits = random.choice([0, 1, 1, 2]) if below else 0
            spec = Spec(
                name=next(names),
                pattern=intent,
                when={},
                effects=random.choice(EFFECTS),
                priority=random.randrange(3),
                remote=False,
                is_async=random.random() < 0.2,
                timeout=random.choice(TIMEOUTS),
                emits=[(below, random.choice(STRATEGIES)) for _ in range(emits)],
                outcomes=random.choices(OUTCOMES, k=3),
                broken_hook=None,
            )
            specs.append(spec)
    return specs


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


def serving(registered, intent, payload):
    def serves(spec):
        by_prefix = spec.pattern.endswith("*") and intent.startswith(spec.pattern[:-1])
        return (spec.pattern == intent or by_prefix) and meets(payload, spec.when)

    ranked = sorted(filter(serves, registered), key=lambda spec: (spec.rank, spec.name))
    return [spec for spec in ranked if spec.pattern != "*"] or ranked


def expected_candidates(registered, intent, payload):
    return [spec.name for spec in serving(registered, intent, payload)]


def must_be_refused(registered, intent, strategy, payload):
    """Is it a tie or a race that involves an agent whose work must be done once?"""
    rivals = serving(registered, intent, payload)
    if strategy == "direct":
        rivals = [spec for spec in rivals if spec.rank == rivals[0].rank]
    elif strategy != "parallel":
        return False
    return len(rivals) > 1 and any(spec.is_once for spec in rivals)
