import logging

import pytest

from intentrouter import IntentEnvelope, Router, UnrecoverableError, agent


@pytest.fixture(autouse=True)
def everything(caplog):
    caplog.set_level(logging.DEBUG, "intentrouter")


def request(intent, payload=None):
    return IntentEnvelope.create(intent, payload, trace_id="t-1", correlation_id="c-1")


def fields(record):
    return record.agent, record.intent, record.trace_id, record.correlation_id


def only(caplog, level):
    [record] = [each for each in caplog.records if each.levelno == level]
    return record


def test_start_pause_resume_and_stop_are_logged_at_info(probe, caplog):
    with Router([probe()]) as router:
        router.pause("a")
        router.resume("a")
    assert caplog.record_tuples == [
        ("intentrouter.agents.a", logging.INFO, f"Agent 'a' {event}")
        for event in ("started", "paused", "resumed", "stopped (system_shutdown)")
    ]
    assert {record.agent for record in caplog.records} == {"a"}


def test_the_stop_of_a_failed_agent_is_logged_too(probe, caplog):
    with Router([probe(work=UnrecoverableError())]) as router:
        router.send("a")
    events = [each.message for each in caplog.records if each.levelno == logging.INFO]
    assert events == ["Agent 'a' started", "Agent 'a' failed", "Agent 'a' stopped (error)"]


def test_each_request_is_logged_at_debug_with_its_ids(probe, caplog):
    with Router([probe()]) as router:
        router.route(request("a"))
    record = only(caplog, logging.DEBUG)
    assert (record.name, fields(record)) == ("intentrouter", ("a", "a", "t-1", "c-1"))


def test_an_exception_is_logged_at_error_with_its_text_and_trace(probe, caplog):
    boom = ValueError("100% broken")
    with Router([probe(work=boom)]) as router:
        router.route(request("a"))
    record = only(caplog, logging.ERROR)
    assert (record.name, fields(record)) == ("intentrouter.agents.a", ("a", "a", "t-1", "c-1"))
    assert record.message == "Agent 'a' raised ValueError (trace t-1)"
    assert record.exc_info[1] is boom
    assert "ValueError: 100% broken" in caplog.text


def test_no_record_holds_a_payload_or_a_checkpoint(probe, caplog):
    secret = {"card": "hunter2"}
    agents = [probe(work=lambda env: secret, on_pause=lambda: secret), probe("b", work=OSError())]
    with Router(agents) as router:
        for intent in ("a", "b", "nobody"):
            router.send(intent, secret)
    assert len(caplog.records) > 3
    assert "hunter2" not in caplog.text + repr([vars(record) for record in caplog.records])


def test_an_agents_logger_adds_the_calls_ids_to_its_own_fields(caplog):
    @agent("work")
    def worker(env, context):
        context.logger.warning("%d left", 3, extra={"queue": "slow"}, stack_info=True)
        context.logger.log(5, "below the level")

    with Router([worker]) as router:
        router.route(request("work")).unwrap()
    record = only(caplog, logging.WARNING)
    assert (record.name, record.message) == ("intentrouter.agents.worker", "3 left")
    assert (*fields(record), record.queue) == ("worker", "work", "t-1", "c-1", "slow")
    assert (record.funcName, record.pathname) == ("worker", __file__)
    assert "in worker" in record.stack_info
    assert "below the level" not in caplog.text


@pytest.mark.parametrize("caught", [False, True])
def test_an_exceptions_text_cannot_forge_a_record_or_drive_a_terminal(caplog, caught):
    @agent("parse")
    def parser(env, context):
        try:
            raise ValueError(env.payload)
        except ValueError:
            if not caught:
                raise
            context.logger.exception("Could not parse")

    with Router([parser]) as router:
        router.send("parse", "x\nERROR forged\r\x1b[2J")
    first, *rest = logging.Formatter().format(only(caplog, logging.ERROR)).split("\n")
    assert "forged" in rest[-1]
    assert all(line.startswith("  ") and line.isprintable() for line in rest)
    assert "forged" not in first


def test_an_exception_that_cannot_be_printed_is_still_a_logged_failure(probe, caplog):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    with Router([probe(work=Mute())], debug=True) as router:
        assert router.send("a").error.message == "Agent 'a' raised Mute"
    assert isinstance(only(caplog, logging.ERROR).exc_info[1], Mute)


@pytest.fixture
def host_sets_the_same_fields():
    usual = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        record = usual(*args, **kwargs)
        record.agent = record.trace_id = "the host's"
        return record

    logging.setLogRecordFactory(factory)
    yield
    logging.setLogRecordFactory(usual)


@pytest.mark.usefixtures("host_sets_the_same_fields")
@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
def test_a_record_factory_with_the_same_fields_breaks_no_request(probe, caplog, level):
    caplog.set_level(level, "intentrouter")
    with Router([probe(work=OSError())]) as router:
        assert router.route(request("a")).error.code == "INTERNAL_AGENT_ERROR"
    assert fields(only(caplog, logging.ERROR)) == ("a", "a", "t-1", "c-1")


def test_the_package_installs_no_handlers(probe):
    before = list(logging.root.handlers)
    with Router([probe(work=OSError())]) as router:
        router.send("a")
    assert logging.root.handlers == before
    for name in ("intentrouter", "intentrouter.agents", "intentrouter.agents.a"):
        assert logging.getLogger(name).handlers == []
