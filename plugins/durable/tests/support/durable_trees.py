"""Runs a random tree of agents, killed before and after each commit in turn.

    python durable_trees.py STORE SEED NODES [process]

Each run is a fork of this process, which itself never opens the store.
"""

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

from intentrouter import Router, agent, make_converter
from intentrouter_durable import Durable

KEY = "Idempotency-Key"
KINDS = ["in turn", "threads", "fallback", "broadcast", "gather", "timeout", "question"]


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


def send(context, node):
    """The node's outcome, with the agents that gave it."""
    kind = node["kind"]
    if kind in ("fallback", "broadcast", "gather"):
        response = context.emit_intent("pair", node, strategy=kind)
    elif kind == "timeout":
        response = context.emit_intent("slow", node, strategy="fallback")
    else:
        response = context.emit_intent("far" if kind == "process" else "node", node)
    note("answered", node["id"])
    return [[each.metadata.agent, each.payload, each.ok] for each in response.attempts]


def work(name, env, context):
    node = env.payload
    note("began", node["id"], name, env.metadata.headers[KEY])
    results = []
    if node["kind"] == "question":
        results.append(context.emit_intent("human.ask", node["id"]).unwrap())
    if node["kind"] == "threads":
        leaves = [
            {**node, "id": f"{node['id']}{it}", "kind": "leaf", "children": []} for it in "ab"
        ]
        with ThreadPoolExecutor(3) as pool:
            results += pool.map(lambda child: send(context, child), leaves + node["children"])
    else:
        results += [send(context, child) for child in node["children"]]
    return context.error("No.", code="PLANNED") if node["fails"] else results


@agent("node")
def near(env, context):
    return work("near", env, context)


@agent("far")
def far(env, context):
    leaf = {"id": f"{env.payload['id']}a", "kind": "leaf", "fails": False, "children": []}
    send(context, leaf)
    return work("far", env, context)


@agent("pair", node_priority=1)
def first(env, context):
    note("began", env.payload["id"], "first", env.metadata.headers[KEY])
    fails = env.payload["kind"] == "fallback" or env.payload["fails"]
    return context.error("No.", code="PLANNED") if fails else "first"


@agent("slow", node_priority=1, timeout=0.02, effects="none")
def hung(env, context):
    while not context.is_stopping():
        time.sleep(0.005)
    time.sleep(0.01)


@agent("pair")
@agent("slow")
def second(env, context):
    return work("second", env, context)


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
    agents = [near, first, second, hung]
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


def check(diary, undisturbed):
    assert diary[-1] == undisturbed[-1], "The answer differs."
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


def main(store, seed, nodes, process=None):
    tree = random_tree(int(seed), int(nodes), process)
    # What is slow to import, so that no fork has to.
    make_converter()
    Durable(store)
    if process:
        importlib.import_module("intentrouter_remote").ProcessAgent("durable_trees:far")
    with tempfile.TemporaryDirectory() as folder:
        undisturbed, _ = trial(store, tree, process, -1, folder)
        for moment in itertools.count():
            diary, killed = trial(store, tree, process, moment, folder)
            try:
                check(diary, undisturbed)
            except AssertionError as error:
                error.add_note(f"Killed at moment {moment} of {tree}:\n{diary}")
                raise
            if not killed:
                break
    print(moment)


if __name__ == "__main__":
    main(*sys.argv[1:])
