import signal
import subprocess
import sys
from pathlib import Path

from llm_rigs import Says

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
