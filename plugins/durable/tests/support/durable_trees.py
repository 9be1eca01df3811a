"""Runs a random tree of agents, and cuts it off at each moment in turn.

    python durable_trees.py STORE SEED NODES MISHAP [process]

`kill` comes before and after each commit. `sigterm` and `hang-up` come as each attempt starts.
`limit` and `outage` then meet the recovery too.
Each run is a fork of this process, which itself never opens the store.
"""

import asyncio
import importlib
import itertools
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    Router,
    agent,
    aio,
    hookimpl,
    make_converter,
)
from intentrouter_durable import Durable

KEY = "Idempotency-Key"
KINDS = ["in turn", "threads", "tasks", "fallback", "broadcast", "gather", "timeout", "question"]


def random_tree(seed, nodes, with_process):
    """Every kind comes once before any comes twice."""
    chance = random.Random(seed)
    inner = [*itertools.islice(itertools.cycle(chance.sample(KINDS, len(KINDS))), nodes)]
    if with_process:
        inner[chance.randrange(nodes)] = "process"
    made = [{"id": 0, "kind": "in turn", "fails": False, "children": []}]
    for kind in inner:
        node = {"id": len(made), "kind": kind, "fails": chance.random() < 0.3, "children": []}
        chance.choice(made)["children"].append(node)
        made.append(node)
    return made[0]


def note(*entry):
    with open(os.environ["TREE_DIARY"], "a") as diary:
        diary.write(json.dumps(entry) + "\n")


def delay():
    return random.SystemRandom().uniform(0, 0.004)


def is_passing(error):
    return error is not None and (error.code in ("LIMITED", "DOWN") or is_passing(error.cause))


def leaves_of(node):
    return [{**node, "id": f"{node['id']}{it}", "kind": "leaf", "children": []} for it in "ab"]


def send(context, node):
    """The node's outcome, with the agents that gave it."""
    kind = node["kind"]
    time.sleep(delay())
    if kind in ("fallback", "broadcast", "gather"):
        response = context.emit_intent("pair", node, strategy=kind)
    elif kind == "timeout":
        response = context.emit_intent("slow", node, strategy="fallback")
    else:
        intent = {"process": "far", "tasks": "tasks"}.get(kind, "node")
        response = context.emit_intent(intent, node)
    if any(is_passing(each.error) for each in (response, *response.attempts[-1:])):
        response.unwrap()
    if response.ok or response.error.code != "CANCELLED":  # its emitter has been given up
        note("answered", node["id"])
    return [[each.metadata.agent, each.payload, each.ok] for each in response.attempts]


def work(name, env, context):
    node = env.payload
    note("began", node["id"], name, env.metadata.headers[KEY])
    results = []
    if node["kind"] == "question":
        results.append(context.emit_intent("human.ask", node["id"]).unwrap())
    if node["kind"] == "threads":
        with ThreadPoolExecutor(3) as pool:
            results += pool.map(
                lambda child: send(context, child), leaves_of(node) + node["children"]
            )
    else:
        results += [send(context, child) for child in node["children"]]
    return context.error("No.", code="PLANNED") if node["fails"] else results


@agent("node")
def near(env, context):
    return work("near", env, context)


@aio.agent("tasks")
async def tasks(env, context):
    async def branch(child):
        await asyncio.sleep(delay())
        response = await context.emit_intent("branch", child)
        return response.unwrap()

    node = env.payload
    note("began", node["id"], "tasks", env.metadata.headers[KEY])
    return await asyncio.gather(*map(branch, leaves_of(node) + node["children"]))


@agent("branch", effects="repeatable")
def branch(env, context):
    return send(context, env.payload)


@agent("far")
def far(env, context):
    leaf = {"id": f"{env.payload['id']}a", "kind": "leaf", "fails": False, "children": []}
    send(context, leaf)
    return work("far", env, context)


@agent("pair", node_priority=1, effects="once")
def first(env, context):
    note("began", env.payload["id"], "first", env.metadata.headers[KEY])
    fails = env.payload["kind"] == "fallback" or env.payload["fails"]
    return context.error("No.", code="PLANNED") if fails else "first"


@agent("slow", node_priority=1, timeout=0.02, effects="none")
def hung(env, context):
    while not context.is_stopping():
        time.sleep(0.005)
    time.sleep(0.01)


@agent("pair", effects="once")
@agent("slow", effects="once")
def second(env, context):
    return work("second", env, context)


AGENTS = [near, first, second, hung, tasks, branch]


def die_at_commit(moment, store):
    """Moment 0 is before the first commit, 1 after it, 2 before the second, and so on."""
    moments = itertools.count()

    def killing(commit):
        def wrapped(*arguments):
            before, after = next(moments), next(moments)
            if moment == before:
                os.kill(os.getpid(), signal.SIGKILL)
            result = commit(*arguments)
            if moment == after:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return wrapped

    if "://" in store:
        import psycopg

        psycopg.Transaction.__exit__ = killing(psycopg.Transaction.__exit__)
    else:
        mortal = type(
            "Mortal", (sqlite3.Connection,), {"__exit__": killing(sqlite3.Connection.__exit__)}
        )
        connect = sqlite3.connect
        sqlite3.connect = lambda *args, **options: connect(*args, **options, factory=mortal)


def see_through(store, tree, key, with_process):
    """As a client and an approver would: send, answer, and send again until there is an end."""
    agents = list(AGENTS)
    if with_process:
        from intentrouter_remote import ProcessAgent

        agents.append(ProcessAgent("durable_trees:far"))
    durable = Durable(store, synchronous="normal")
    with Router(agents, plugins=[durable], strict=True) as router:
        response = router.send("node", tree, headers={KEY: key})
        while response.error and response.error.code in ("REQUEST_WAITING", "REQUEST_IN_PROGRESS"):
            if questions := [each for each in durable.questions() if each.key == key]:
                response = durable.answer(questions[0].id, f"yes to {questions[0].payload}")
            else:
                time.sleep(0.01)
                response = router.send("node", tree, headers={KEY: key})
    note("result", response.unwrap())


class Mishap:
    """Strikes as the attempt of that number is about to start."""

    def __init__(self, moment, strike, agents):
        self._moment, self._strike, self._attempts = moment, strike, itertools.count()
        self._agents = agents
        self.has_struck = False

    @hookimpl(wrapper=True, trylast=True)
    def intentrouter_handle(self, attempt):
        if attempt.definition.name in self._agents and next(self._attempts) == self._moment:
            self.has_struck = True
            if error := self._strike(attempt.request):
                return AgentResponse.failure(error)
        return (yield)


SETBACKS = {
    "limit": ErrorInfo("LIMITED", "Later.", retryable=True, details={"retry_after": 60}),
    "outage": ErrorInfo("DOWN", "Later.", retryable=True),
}


def cut_off(store, tree, key, mishap, moment):
    """The sender's run, and then no resend: only `recover`, and a person who answers."""
    from durable_stores import let_back_offs_end, let_leases_end

    def sender():
        def strike(request):
            if mishap == "sigterm":
                os.kill(os.getpid(), signal.SIGTERM)
            else:
                request.abort(ErrorInfo("CANCELLED", "The caller has left."))

        durable = Durable(store, synchronous="normal")
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
        cut, response = Mishap(moment, strike, ["near", "first", "second", "tasks"]), None
        with suppress(SystemExit), Router(AGENTS, plugins=[durable, cut]) as router:
            response = router.send("node", tree, headers={KEY: key})
            while not cut.has_struck and (questions := durable.questions()):
                response = durable.answer(questions[0].id, f"yes to {questions[0].payload}")
        note("struck", cut.has_struck)
        if response is not None and response.ok:
            note("result", response.payload)

    def recoverer():
        durable, responses = Durable(store, synchronous="normal"), []
        setback = Mishap(1, lambda request: SETBACKS.get(mishap), ["near", "tasks", "branch"])
        with Router(AGENTS, plugins=[durable, setback]):
            for _ in range(1000):
                let_back_offs_end(store)
                responses += durable.recover()
                for question in durable.questions():
                    responses.append(durable.answer(question.id, f"yes to {question.payload}"))
                if responses and responses[-1].ok:
                    return note("result", responses[-1].payload)
                time.sleep(0.01)  # an abandoned attempt may still hold the lease
        raise AssertionError(responses[-1:])

    assert in_a_fork(sender)
    let_leases_end(store)
    with open(os.environ["TREE_DIARY"]) as diary:
        assert '["result"' in diary.read() or in_a_fork(recoverer)


def in_a_fork(work):
    if (pid := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status == 0


def trial(store, tree, with_process, moment, folder):
    """The diary of a run that is killed at that moment and then resumed, and whether it was."""
    from durable_stores import let_leases_end, sql

    diary = os.environ["TREE_DIARY"] = os.path.join(folder, str(moment))

    def doomed():
        die_at_commit(moment, store)
        see_through(store, tree, str(moment), with_process)

    killed = not in_a_fork(doomed)
    if killed:
        let_leases_end(store)
        successes = sql(store, "SELECT id FROM durable_attempts WHERE state = 'succeeded'")
        note("killed", [key for (key,) in successes])
        assert in_a_fork(lambda: see_through(store, tree, str(moment), with_process))
    with open(diary) as lines:
        return [json.loads(line) for line in lines], killed


def trial_of(mishap, store, tree, moment, folder):
    """As `trial`. The root is attempt 0, so each later moment comes after an effect."""
    diary = os.environ["TREE_DIARY"] = os.path.join(folder, str(moment))
    cut_off(store, tree, str(moment), mishap, moment + 1)
    with open(diary) as lines:
        return [json.loads(line) for line in lines]


def check(diary, undisturbed):
    [result], [expected] = (
        [it for it in each if it[0] == "result"] for each in (diary, undisturbed)
    )
    assert result == expected, "The answer differs."
    keys, recorded, answered = defaultdict(set), set(), set()
    for event, *details in diary:
        if event == "killed":
            recorded = set(details[0])
        elif event == "answered":
            answered.add(details[0])
        elif event == "began":
            node, name, key = details
            keys[node, name].add(key)
            assert key not in recorded, f"{name} ran node {node} again after its success."
            assert node not in answered, f"{name} ran node {node} again after its emitter heard."
    assert all(len(each) == 1 for each in keys.values()), "An attempt's key changed."
    assert len(set().union(*keys.values())) == len(keys), "Two attempts shared a key."
    assert set(keys) == {(each[1], each[2]) for each in undisturbed if each[0] == "began"}


def main(store, seed, nodes, mishap, process=None):
    tree = random_tree(int(seed), int(nodes), process)
    # What is slow to import, so that no fork has to.
    make_converter()
    Durable(store)
    if process:
        importlib.import_module("intentrouter_remote").ProcessAgent("durable_trees:far")
    with tempfile.TemporaryDirectory() as folder:
        undisturbed, _ = trial(store, tree, process, -1, folder)
        for moment in itertools.count():
            if mishap == "kill":
                diary, killed = trial(store, tree, process, moment, folder)
            else:
                diary = trial_of(mishap, store, tree, moment, folder)
                killed = ["struck", True] in diary
            try:
                check(diary, undisturbed)
            except AssertionError as error:
                error.add_note(f"Cut off at moment {moment} of {tree}:\n{diary}")
                raise
            if not killed:
                break
    print(moment)


if __name__ == "__main__":
    main(*sys.argv[1:])
