import enum
import json
from datetime import date

import pytest

from intentrouter import AgentState, CheckpointStore, LifecycleError, Router


class Files:
    def __init__(self, folder):
        self.folder = folder

    def load(self, name):
        path = self.folder / name
        return json.loads(path.read_text()) if path.exists() else None

    def save(self, name, state):
        (self.folder / name).write_text(json.dumps(state))

    def delete(self, name):
        (self.folder / name).unlink(missing_ok=True)


def test_a_clean_close_hands_the_state_to_the_next_router(probe, tmp_path):
    with Router([probe(on_pause=lambda: {"n": 1})], checkpoints=Files(tmp_path)):
        pass
    successor, stranger = probe(), probe("b")
    with Router([successor, stranger], checkpoints=Files(tmp_path)):
        assert successor.events == ["start", "resume {'n': 1}"]
        assert stranger.events == ["start"]


def test_an_empty_checkpoint_is_a_checkpoint(probe):
    one = probe()
    router = Router([one])
    router.checkpoints.save("a", {})
    with router:
        assert one.events == ["start", "resume {}"]


def test_a_checkpoint_made_in_a_call_outlives_an_on_pause_that_returns_nothing(probe):
    one = probe(work=lambda env: one.context.checkpoint({"n": 2}))
    with Router([one]) as router:
        router.send("a").unwrap()
        router.pause("a")
        router.resume("a")
        assert one.events[-1] == "resume {'n': 2}"


def test_the_default_store_belongs_to_one_router_and_keeps_copies():
    store, state = Router().checkpoints, {"seen": [1]}
    assert isinstance(store, CheckpointStore)
    store.save("a", state)
    state["seen"].append(2)
    store.load("a")["seen"].append(3)
    assert store.load("a") == {"seen": [1]}
    assert Router().checkpoints.load("a") is None
    store.delete("a")
    store.delete("a")
    assert store.load("a") is None


def test_the_default_store_gives_back_what_json_would():
    word, number = enum.StrEnum("Word", ["x"]).x, enum.IntEnum("Number", ["x"]).x
    ratio = enum.Enum("Ratio", {"x": 0.5}, type=float).x
    state = {word: (word, number, ratio, True, None, 1.5, {"deep": []})}
    store = Router().checkpoints
    store.save("a", state)
    assert repr(store.load("a")) == repr(json.loads(json.dumps(state)))


def endless():
    state = {}
    state["again"] = state
    return state


@pytest.mark.parametrize(
    ("state", "complaint"),
    [
        ([1], "must be a dict, not list"),
        ({"days": [date.min]}, r"date at \$\.days\[0\]"),
        ({"score": float("nan")}, r"float at \$\.score"),
        ({"by_id": {1: "x"}}, "text keys"),
        (endless(), "cannot hold itself"),
    ],
)
def test_state_that_is_not_json_is_refused_and_the_last_checkpoint_stays(probe, state, complaint):
    one = probe(on_pause=lambda: state)
    with Router([one]) as router:
        one.context.checkpoint({"good": True})
        with pytest.raises(TypeError, match=complaint):
            one.context.checkpoint(state)
        with pytest.raises(LifecycleError, match=complaint):
            router.pause("a")
        assert router.send("a").ok
    assert router.checkpoints.load("a") == {"good": True}


def test_the_store_can_be_replaced_until_the_router_starts(tmp_path):
    router, store = Router(), Files(tmp_path)
    with pytest.raises(TypeError, match="load, save and delete"):
        router.checkpoints = {}
    router.checkpoints = store
    with router, pytest.raises(LifecycleError, match="before the router starts"):
        router.checkpoints = Files(tmp_path)
    assert router.checkpoints is store


def test_a_store_that_cannot_save_leaves_the_agent_serving(probe, tmp_path):
    with Router([probe(on_pause=dict)], checkpoints=Files(tmp_path / "gone")) as router:
        with pytest.raises(LifecycleError, match="saving its checkpoint raised FileNotFoundError"):
            router.pause("a")
        assert router.send("a").ok


def test_a_store_that_cannot_load_leaves_the_agent_paused(probe, tmp_path):
    one = probe(on_pause=dict)
    with Router([one], checkpoints=Files(tmp_path)) as router:
        router.pause("a")
        (tmp_path / "a").write_text("{")
        with pytest.raises(LifecycleError, match="stays paused"):
            router.resume("a")
        assert one.state is AgentState.SUSPENDED
        (tmp_path / "a").write_text("{}")
        router.resume("a")
        assert router.send("a").ok


@pytest.mark.parametrize("saved", ["{", '{"format": 1}'])
def test_a_bad_checkpoint_fails_the_start_and_is_kept_until_deleted(probe, tmp_path, saved):
    (tmp_path / "a").write_text(saved)
    one = probe(on_resume=KeyError(), on_pause=dict)
    with Router([one], checkpoints=Files(tmp_path), strict=False) as router:
        assert one.state is AgentState.FAILED
        assert "router.checkpoints.delete('a')" in router.send("a").error.message
        router.unregister("a")
        assert (tmp_path / "a").read_text() == saved
        router.checkpoints.delete("a")
        router.register(probe(on_resume=KeyError()))
        assert router.send("a").ok
