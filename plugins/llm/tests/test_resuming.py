import signal
import subprocess
import sys
from pathlib import Path

from llm_rigs import Says, Script

from intentrouter import agent
from intentrouter_durable import Durable
from intentrouter_llm import Assistant

HOST = Path(__file__).with_name("llm_host.py")


def test_an_assistant_killed_in_its_third_turn_repeats_no_finished_call(make_provider, tmp_path):
    turns = [Says(calls=[("bill_pay", {"input": bill})], thought="Next.") for bill in (1, 2)]
    provider = make_provider("openai", *turns, Says("Both", end="hang"), Says("Both are paid."))
    command = [sys.executable, HOST, tmp_path, provider.url]

    with subprocess.Popen(command) as host:
        has_reached_it = provider.hanging.wait(60)
        host.send_signal(signal.SIGKILL)
    assert has_reached_it
    answer = subprocess.check_output(command, text=True, timeout=60)

    assert answer == "Both are paid.\n"
    assert (tmp_path / "paid").read_text().split() == ["1", "2"]
    assert len(provider.bodies) == 4
    assert provider.bodies[3] == provider.bodies[2]  # only the turn that was cut off


def test_a_tool_may_wait_for_a_person_and_the_loop_goes_on(make_router, tmp_path):
    @agent("bill.refund")
    def refund(env, context):
        return context.call("human.ask", {"question": "Refund it?"})

    script, durable = Script([("bill_refund", {})], "Refunded."), Durable(tmp_path / "state.db")
    helper = Assistant("help", instructions="", tools=["bill.*"], trusted=["bill.*"])
    router = make_router([script.agent, helper, refund], durable)

    first = router.send("help", {"text": "Refund."}, headers={"Idempotency-Key": "one"})
    last = durable.answer(durable.questions()[0].id, True)

    assert (first.error.code, last.payload, len(script.prompts)) == (
        "REQUEST_WAITING",
        "Refunded.",
        2,
    )
