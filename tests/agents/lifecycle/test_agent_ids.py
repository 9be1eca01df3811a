import pickle
import re
from uuid import UUID

import pytest

from intentrouter import AgentId, Router, agent

UUID_TEXT = "0123abcd-4567-89ef-0123-456789abcdef"
DIGITS = UUID_TEXT.replace("-", "")


def test_new_ids_are_unique_and_never_nil():
    ids = {AgentId.new() for _ in range(1000)}
    assert len(ids) == 1000
    assert all(each.value.int for each in ids)


def test_an_id_prints_with_its_prefix_and_reads_back():
    made = AgentId.new()
    assert re.fullmatch("agent:[0-9a-f]{32}", str(made))
    assert AgentId.parse(str(made)) == made == pickle.loads(pickle.dumps(made))


@pytest.mark.parametrize("text", [DIGITS, f"agent:{DIGITS}", f"AGENT:{DIGITS.upper()}", UUID_TEXT])
def test_an_id_parses_in_any_case_with_or_without_the_prefix(text):
    assert AgentId.parse(text) == AgentId.try_parse(text) == AgentId(UUID(UUID_TEXT))


@pytest.mark.parametrize("text", ["", "agent:", "agent:xyz", DIGITS[1:], "0" * 32])
def test_other_text_is_no_id(text):
    assert AgentId.try_parse(text) is None
    with pytest.raises(ValueError, match=r"not an agent id|nil UUID"):
        AgentId.parse(text)


def test_an_id_holds_a_uuid_that_is_not_nil():
    assert AgentId.try_parse(None) is None
    with pytest.raises(ValueError, match="nil"):
        AgentId(UUID(int=0))
    with pytest.raises(TypeError):
        AgentId(DIGITS)


def test_ids_sort_by_value():
    low, high = AgentId(UUID(int=1)), AgentId(UUID(int=2))
    assert sorted([high, low]) == [low, high]


def test_an_instance_keeps_its_id_for_life(probe):
    one = probe()
    before = one.id
    with Router([one]):
        assert one.context.agent_id == before
    assert one.id == before != probe().id


def test_a_function_has_another_id_in_each_router():
    who = agent("who", name="who")(lambda env, context: context.agent_id)
    with Router([who]) as first, Router([who]) as second:
        assert first.send("who").payload == first.agents["who"].id != second.send("who").payload
