import threading
import time
from contextvars import ContextVar

import pytest

from intentrouter import AgentResponse, AgentState, ErrorInfo, Router, TokenUsage, agent, hookimpl

user = ContextVar("user")


def job(name, function, **fields):
    return agent("job", name=name, effects="none", **fields)(function)


def finishing_in_reverse(*answers):
    """Agents a, b, c... that all meet, and then answer from the last to the first."""
    all_running = threading.Barrier(len(answers), timeout=15)
    turns = [threading.Event() for _ in answers]
    turns[-1].set()

    def work(env, rank=0):
        all_running.wait()
        assert turns[rank].wait(15)
        turns[rank - 1].set()
        return answers[rank]

    return [job("abc"[at], lambda env, at=at: work(env, at)) for at in range(len(answers))]


def outcomes(response):
    return [each.error.code if each.error else each.payload for each in response.attempts]


def test_gather_overlaps_its_agents_and_lists_them_in_rank_order():
    with Router(finishing_in_reverse(1, 2, 3)[::-1]) as router:
        response = router.send("job", strategy="gather")
    assert (response.payload, outcomes(response)) == (1, [1, 2, 3])
    assert response.metadata.decision_path == ("a", "b", "c")


def test_gather_waits_for_all_and_answers_with_the_first_failure_in_rank():
    with Router(finishing_in_reverse(1, ErrorInfo("B", "b"), ErrorInfo("C", "c"))) as router:
        response = router.send("job", strategy="gather")
    assert (response.error.code, outcomes(response)) == ("B", [1, "B", "C"])


def test_gather_gives_each_agent_its_own_timeout(hung):
    agents = [job("a", lambda env: 1), hung("b", timeout=0.05), hung("c", timeout=0.01)]
    with Router(agents) as router:
        response = router.send("job", strategy="gather")
    assert outcomes(response) == [1, "AGENT_TIMEOUT", "AGENT_TIMEOUT"]


def test_an_answer_after_its_timeout_changes_nothing_while_gather_waits_for_others(hung):
    def patient(env):
        time.sleep(0.6)  # well past the other's timeout
        late.awake.set()
        router.pause("a")  # returns when the late call has ended
        return "waited"

    late = hung("a", timeout=0.01)
    with Router([late, job("b", patient)]) as router:
        assert outcomes(router.send("job", strategy="gather")) == ["AGENT_TIMEOUT", "waited"]


def test_each_agent_has_its_own_payload_and_context_variables():
    both_wrote = threading.Barrier(2, timeout=15)

    def work(env, context):
        env.payload["seen"].append(user.get())
        user.set(context.agent_id)
        both_wrote.wait()
        return env.payload["seen"], user.get() == context.agent_id

    user.set("ada")
    payload = {"seen": []}
    with Router([job("a", work), job("b", work)]) as router:
        assert outcomes(router.send("job", payload, strategy="gather")) == [(["ada"], True)] * 2
    assert (payload, user.get()) == ({"seen": []}, "ada")


def test_parallel_returns_the_first_success_while_a_slower_agent_still_runs(hung):
    slow = hung("a")
    with Router([slow, job("b", lambda env: slow.entered())]) as router:
        response = router.send("job", strategy="parallel")
        assert slow.state is AgentState.PROCESSING
        slow_context = response.payload
        assert slow_context.is_stopping()
        assert slow_context.emit_intent("job").error.code == "CANCELLED"
    assert outcomes(response) == ["CANCELLED", slow_context]
    assert (response.metadata.agent, response.metadata.decision_path) == ("b", ("a", "b"))


def test_a_failure_that_comes_first_does_not_end_the_race():
    with Router(finishing_in_reverse("won", ErrorInfo("UNAUTHORIZED", "final"))) as router:
        assert router.send("job", strategy="parallel").payload == "won"


def test_when_all_of_parallel_fail_the_answer_is_the_first_in_rank():
    with Router(finishing_in_reverse(ErrorInfo("A", "a"), ErrorInfo("B", "b"))) as router:
        response = router.send("job", strategy="parallel")
    assert (response.error.code, outcomes(response)) == ("A", ["A", "B"])


def test_parallel_over_hung_agents_ends_with_their_timeout(hung):
    with Router([hung("a"), hung("b")]) as router:
        response = router.send("job", strategy="parallel", timeout=0.02)
    assert outcomes(response) == ["AGENT_TIMEOUT"] * 2


def test_a_loser_whose_hook_is_still_running_shows_its_usage_but_not_its_answer():
    checking, over = threading.Event(), threading.Event()

    class Redactor:
        @hookimpl(wrapper=True)
        def intentrouter_handle(self, definition):
            response = yield
            if definition.name == "b":
                return response
            checking.set()
            over.wait(15)
            return AgentResponse.success("redacted")

    usage = TokenUsage(output_tokens=5)
    raw = job("a", lambda env: AgentResponse.success("hunter2", usage=usage))
    with Router([raw, job("b", lambda env: checking.wait(15))], plugins=[Redactor()]) as router:
        response = router.send("job", strategy="parallel")
        over.set()
    assert outcomes(response) == ["CANCELLED", True]
    assert response.total_usage == usage


@pytest.mark.parametrize("strategy", ["gather", "parallel"])
def test_an_exception_that_passes_through_abandons_the_other_agents(hung, strategy):
    def leave(env):
        raise SystemExit(other.entered())

    other = hung("a")
    with Router([other, job("b", leave)]) as router:
        with pytest.raises(SystemExit) as caught:
            router.send("job", strategy=strategy)
        assert caught.value.code.is_stopping()


def test_gather_runs_only_as_many_agents_as_there_are_hops():
    with Router([job(name, lambda env: 1) for name in "abc"], max_hops=2) as router:
        response = router.send("job", strategy="gather")
    assert (response.error.code, outcomes(response)) == ("HOP_LIMIT_EXCEEDED", [1, 1])
