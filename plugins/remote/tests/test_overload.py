"""More callers than the workers can serve, on every transport."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from remote_rigs import CeleryRig, HttpRig, ProcessRig, lines

from intentrouter import Router


@pytest.fixture(params=["process", "http", "celery"])
def one_worker(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "process":
            rig = ProcessRig()
        elif request.param == "http":
            rig = HttpRig(tmp_path)
            rig.command += ["--threads=1"]
            stack.enter_context(rig)
        else:
            redis = request.getfixturevalue("redis_server")
            rig = stack.enter_context(CeleryRig(tmp_path, redis, "narrow", "--concurrency=1"))
        yield stack.enter_context(Router(rig.agents("doer")))


def test_the_calls_that_run_succeed_and_the_others_are_refused_as_not_run(one_worker, tmp_path):
    runs = tmp_path / "runs"
    work = {"log": str(runs), "seconds": 0.4}
    assert one_worker.send("do.work", work).ok

    with ThreadPoolExecutor(12) as threads:
        responses = list(
            threads.map(lambda _: one_worker.send("do.work", work, timeout=1.7), range(24))
        )

    refused = [each for each in responses if each.error and each.error.details]
    answered, started = sum(each.ok for each in responses), len(lines(runs)) - 1
    assert {(each.error.code, each.error.retryable) for each in refused} == {
        ("AGENT_TIMEOUT", True)
    }
    # A busy machine may delay an answer or a refusal past the timeout, but not most of them.
    assert answered >= max(2, started - 1)
    assert sum(not each.error.details["sent"] for each in refused) > (24 - started) / 2
