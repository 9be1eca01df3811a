"""The rows agree with the answer, under both hosts and on both databases."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import sqlalchemy
from transactions_hosts import PATIENCE
from transactions_timeouts import Hang

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorCode,
    ErrorInfo,
    Intent,
    RoutingOptions,
    agent,
    aio,
    current_context,
    hookimpl,
    per_request,
)
from intentrouter_resilience import Retry


def writer(host, intent, *, error=None, **definition):
    """An agent that writes a row of its own name, and then succeeds or returns that error."""
    name = definition.pop("name", intent)

    @agent(intent, name=name, **definition)
    def write(env, context):
        host.write(name)
        return context.error(error) if error else name

    return write


def caller(host, intent, follow_up, *, goes_on=False, **definition):
    @agent(intent, name=intent, **definition)
    def call(env, context):
        host.write(intent)
        response = context.emit_intent(follow_up)
        if goes_on:
            host.write("went on")
            return response.error and response.error.code
        return response.unwrap()

    return call


def test_a_success_commits_with_its_follow_ups(host):
    router = host.router(caller(host, "order", "stock"), writer(host, "stock"))

    assert router.call("order") == "stock"
    assert host.rows() == ["order", "stock"]


def test_a_failed_follow_up_that_is_passed_up_takes_every_row(host):
    router = host.router(caller(host, "order", "stock"), writer(host, "stock", error="Sold out."))

    assert router.send("order").error.message == "Sold out."
    assert host.rows() == []


def test_a_failed_follow_up_that_is_handled_takes_only_its_own_rows(host):
    order = caller(host, "order", "stock", goes_on=True)
    router = host.router(order, writer(host, "stock", error="Sold out."))

    assert router.send("order").ok
    assert host.rows() == ["order", "went on"]


def test_a_rollback_does_not_claim_that_nothing_else_happened(host):
    @agent("order", effects="once")
    def order(env, context):
        host.write("order")
        context.call("stock")
        raise ValueError("after the card was charged")

    router = host.router(order, writer(host, "stock"), writer(host, "order", name="spare"))
    response = router.send("order", target_agent="order", fallback_agents=["spare"])

    assert response.error.may_have_run
    assert host.rows() == []


def swallower(host, write):
    @agent("stock")
    def stock(env):
        host.write("stock")
        with suppress(host.Error):
            write("stock")

    return stock


def test_a_swallowed_database_error_fails_the_attempt(host):
    response = host.router(swallower(host, host.write)).send("stock")

    assert response.error.code == "TRANSACTION_FAILED"
    assert "caught" in response.error.message
    assert host.rows() == []


def test_a_swallowed_error_in_raw_sql_fails_the_attempt_if_the_database_gave_up(host):
    response = host.router(swallower(host, host.write_raw)).send("stock")

    assert response.ok is not host.database.is_postgres
    assert host.rows() == (["stock"] if response.ok else [])


@pytest.mark.parametrize("how", ["write", "write_raw"])
def test_an_emitter_can_go_on_after_its_follow_up_has_swallowed_an_error(host, how):
    order = caller(host, "order", "stock", goes_on=True)
    code = host.router(order, swallower(host, getattr(host, how))).call("order")

    assert code == ("TRANSACTION_FAILED" if how == "write" or host.database.is_postgres else None)
    assert host.rows() == (["order", "went on"] if code else ["order", "stock", "went on"])


def test_an_error_inside_the_agents_own_savepoint_breaks_nothing(host):
    def write_guarded(name):
        with host.savepoint():
            host.write(name)

    assert host.router(swallower(host, write_guarded)).send("stock").ok
    assert host.rows() == ["stock"]


def test_a_follow_up_cannot_mend_its_emitters_broken_transaction(host):
    seen = []

    @agent("order")
    def order(env, context):
        host.write("order")
        with suppress(host.Error):
            host.write("order")
        seen.append(context.emit_intent("stock"))

    response = host.router(order, writer(host, "stock")).send("order")

    assert response.error.code == seen[0].error.code == "TRANSACTION_FAILED"
    assert host.rows() == []


def test_an_agent_that_asks_for_a_rollback_does_not_succeed(host):
    @agent("order")
    def order(env):
        host.write("order")
        host.mark_for_rollback()

    assert host.router(order).send("order").error.code == "TRANSACTION_FAILED"
    assert host.rows() == []


def test_a_failed_commit_fails_the_request_and_spoils_no_later_one(host, caplog):
    @agent("orphan")
    def orphan(env):
        host.write("orphan", parent="a secret")

    router = host.router(orphan, writer(host, "order"))
    error = router.send("orphan").error

    assert (error.code, error.may_have_run) == ("TRANSACTION_FAILED", True)
    assert "failed to commit: IntegrityError" in error.message
    assert "secret" not in error.message
    assert isinstance(error.exception, host.Error)
    assert "IntegrityError" in caplog.text
    assert router.send("order").ok
    assert host.rows() == ["order"]


def test_a_fallback_keeps_only_the_rows_of_the_agent_that_answered(host):
    first = writer(host, "pay", name="card", error="Declined.", effects="once", node_priority=1)
    second = writer(host, "pay", name="invoice", effects="once", node_priority=2)
    routes = {"pay": RoutingOptions(strategy="fallback")}
    router = host.router(first, second, caller(host, "order", "pay"), routes=routes)

    response = router.send("order")

    assert [each.metadata.agent for each in response.follow_ups[0].attempts] == ["card", "invoice"]
    assert host.rows() == ["invoice", "order"]


@pytest.mark.parametrize("root", ["order", "flow"])
def test_an_agent_that_succeeds_after_a_timeout_commits_nothing(host, root):
    @agent("flow")
    def flow(env, context):
        return context.call("order")

    @agent("order", effects="once")
    def order(env, context):
        host.write("order")
        hang.here(context)

    router = host.router(flow, order, plugins=[hang := Hang()], exclude="flow")
    response = hang.time_out(lambda seconds: router.send(root, timeout=seconds))
    hang.end()

    assert response.error.code is ErrorCode.AGENT_TIMEOUT
    assert not hang.late_outcome.ok
    assert host.rows() == []


def test_a_timeout_that_runs_out_during_the_commit_waits_for_it(sqlalchemy_host):
    host, ends = sqlalchemy_host, []

    @agent("order")
    def order(env, context):
        host.write("order")
        ends.append(time.monotonic() + context.time_left())

    @sqlalchemy.event.listens_for(host.engine, "commit")
    def be_slow(connection):
        time.sleep(max(0, ends[-1] - time.monotonic()) + 0.05)

    router = host.router(order)

    assert any(router.send("order", timeout=seconds).ok for seconds in (0.2, 1, 5))
    assert host.rows() == ["order"]


def test_an_answer_that_does_not_fit_the_callers_contract_is_not_committed(host):
    response = host.router(writer(host, "order")).send(Intent[None, int]("order"))

    assert response.error.code is ErrorCode.INVALID_RESPONSE
    assert host.rows() == []


def test_an_agent_with_a_timeout_has_one_transaction_on_its_worker(host):
    router = host.router(caller(host, "order", "stock", timeout=PATIENCE), writer(host, "stock"))

    assert router.send("order").ok
    assert host.rows() == ["order", "stock"]


def test_a_follow_up_on_another_thread_is_refused_before_it_runs(host):
    router = host.router(caller(host, "order", "stock"), writer(host, "stock", timeout=PATIENCE))
    error = router.send("order").error.cause

    assert (error.code, error.may_have_run) == ("TRANSACTION_REFUSED", False)
    assert "deadline in place of a timeout" in error.message
    assert host.rows() == []


def test_a_follow_up_from_the_agents_own_thread_pool_is_refused(host):
    @agent("order")
    def order(env, context):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(context.emit_intent, "stock").result().error.code

    assert host.router(order, writer(host, "stock")).call("order") == "TRANSACTION_REFUSED"
    assert host.rows() == []


@pytest.mark.parametrize(("timeout", "seen"), [(None, ["order"]), (PATIENCE, [])])
def test_a_reader_sees_the_transaction_only_on_its_thread(host, timeout, seen):
    @agent("count", effects="none", timeout=timeout)
    def count(env):
        return host.read()

    assert host.router(caller(host, "order", "count"), count).call("order") == seen


def test_an_async_agent_is_refused_unless_it_is_excluded_or_has_no_effects(host):
    async def answer(env):
        return "ran"

    agents = [aio.agent(name, name=name)(answer) for name in ("order", "llm.chat")]
    reader = aio.agent("count", name="count", effects="none")(answer)
    router = host.router(*agents, reader, exclude=["llm.*"])

    (problem,) = router.check()
    error = router.send("order").error
    assert (problem.kind, problem.message) == ("async_in_transaction", error.message)
    assert error.code == "TRANSACTION_REFUSED"
    assert router.call("llm.chat") == router.call("count") == "ran"


def test_beneath_an_agent_that_does_not_match_each_follow_up_commits_by_itself(host):
    @agent("flow")
    def flow(env, context):
        context.call("order.place")
        context.call("order.pay")

    steps = writer(host, "order.place"), writer(host, "order.pay", error="Declined.")

    assert not host.router(flow, *steps, intents=["order.*"]).send("flow").ok
    assert host.rows() == ["order.place"]


def test_what_an_excluded_agent_writes_is_kept(host):
    assert host.router(writer(host, "audit"), exclude=["audit"]).send("audit").ok
    assert host.rows() == ["audit"]


@pytest.mark.parametrize(("timeout", "exclude"), [(None, "flow"), (PATIENCE, "*")])
def test_what_an_excluded_agent_has_written_is_committed_before_a_follow_up(host, timeout, exclude):
    @agent("order", timeout=timeout)
    def order(env):
        host.write("order")
        return host.read()

    router = host.router(caller(host, "flow", "order"), order, exclude=exclude)

    assert router.call("flow") == host.rows() == ["flow", "order"]


@pytest.mark.parametrize("commits", [True, False])
def test_a_follow_up_joins_a_transaction_that_an_excluded_agent_has_begun(host, commits):
    @agent("flow")
    def flow(env, context):
        with suppress(KeyError), host.savepoint():
            host.write("flow")
            context.call("order")
            if not commits:
                raise KeyError

    assert host.router(flow, writer(host, "order"), exclude="flow").send("flow").ok
    assert host.rows() == (["flow", "order"] if commits else [])


def test_an_excluded_agent_that_swallows_an_error_loses_no_row_in_silence(host):
    response = host.router(swallower(host, host.write_raw), exclude="stock").send("stock")

    assert host.rows() == (["stock"] if response.ok else [])


def test_a_proxy_gets_no_transaction_for_work_that_is_done_elsewhere(host):
    class Proxy(BaseAgent):
        definition = AgentDefinition(name="remote", capabilities=[Capability("remote")])
        is_proxy = True

        def handle_intent(self, env):
            current_context().call("stock")
            return AgentResponse.success(host.rows())

    assert host.router(Proxy(), writer(host, "stock")).call("remote") == ["stock"]


def test_an_async_host_commits_and_rolls_back_alike(host):
    async def serve():
        async with aio.AsyncRouter(router) as front:
            return [(await front.send(intent)).ok for intent in ("order", "stock")]

    router = host.router(writer(host, "order"), writer(host, "stock", error="No."))

    assert asyncio.run(serve()) == [True, False]
    assert host.rows() == ["order"]


def test_inside_the_hosts_transaction_a_failure_takes_only_its_own_rows(host):
    router = host.router(writer(host, "order"), writer(host, "stock", error="Sold out."))

    with host.transaction() as (options, write):
        assert router.send("order", **options).ok
        write("host")
        assert not router.send("stock", **options).ok
        assert host.rows() == []

    assert host.rows() == ["host", "order"]


def test_the_hosts_rollback_takes_a_success_too(host):
    router = host.router(writer(host, "order"))

    with suppress(KeyError), host.transaction() as (options, _):
        assert router.send("order", **options).ok
        raise KeyError

    assert host.rows() == []


def test_a_swallowed_error_leaves_the_hosts_transaction_usable(host):
    router = host.router(swallower(host, host.write_raw))

    with host.transaction() as (options, write):
        response = router.send("stock", **options)
        write("host")

    assert host.rows() == (["host", "stock"] if response.ok else ["host"])


def test_an_agent_cannot_leave_the_hosts_transaction_for_a_worker(host):
    @agent("flow", timeout=PATIENCE)
    def flow(env, context):
        return context.emit_intent("stock").error.code

    router = host.router(flow, writer(host, "stock"), exclude="flow")

    with host.transaction() as (options, _):
        assert router.send("stock", timeout=PATIENCE, **options).error.code == "TRANSACTION_REFUSED"
        assert router.call("flow", **options) == "TRANSACTION_REFUSED"

    assert host.rows() == []


def test_each_retry_inside_the_hosts_transaction_starts_from_a_clean_savepoint(host):
    tries = []

    @agent("order", effects="once")
    def order(env, context):
        tries.append(host.read())
        host.write("order")
        return context.error("Busy.", retryable=True) if len(tries) < 3 else None

    router = host.router(order, plugins=[Retry("order", delay=0)])

    with host.transaction() as (options, write):
        write("host")
        assert router.send("order", **options).ok

    assert tries == [["host"]] * 3
    assert host.rows() == ["host", "order"]


def test_a_failed_commit_is_retried_if_the_host_names_its_exception(host):
    parents = iter(["missing", None])

    @agent("order", effects="once")
    def order(env):
        host.write("order", parent=next(parents))

    assert host.router(order, plugins=[Retry("order", delay=0, on=host.Error)]).send("order").ok
    assert host.rows() == ["order"]


def test_a_service_that_fails_to_close_does_so_before_the_commit(host):
    @contextmanager
    def outbox():
        yield []
        raise OSError

    @agent("order")
    def order(env, context):
        host.write("order")
        context.service("outbox")

    response = host.router(order, services={"outbox": per_request(outbox)}).send("order")

    assert response.error.code is ErrorCode.SERVICE_ERROR
    assert host.rows() == []


def test_a_later_plugins_veto_comes_before_the_commit(host):
    class Veto:
        @hookimpl(wrapper=True)
        def intentrouter_handle(self):
            yield
            return AgentResponse.failure(ErrorInfo("VETO", "No."))

    assert host.router(writer(host, "order"), plugins=[Veto()]).send("order").error.code == "VETO"
    assert host.rows() == []


def test_ctrl_c_rolls_back_and_leaves_no_transaction_open(host):
    @agent("stock")
    def stock(env):
        host.write("stock")
        raise KeyboardInterrupt

    router = host.router(caller(host, "order", "stock"), stock, writer(host, "later"))

    with pytest.raises(KeyboardInterrupt):
        router.send("order")

    assert router.send("later").ok
    assert host.rows() == ["later"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_lost_connection_fails_one_request_and_not_the_next(host):
    @agent("order")
    def order(env):
        host.write("order")
        host.database.sql(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
            "WHERE state = 'idle in transaction'"
        )

    router = host.router(order, writer(host, "later"))

    assert router.send("order").error.code == "TRANSACTION_FAILED"
    assert router.send("later").ok
    assert host.rows() == ["later"]
