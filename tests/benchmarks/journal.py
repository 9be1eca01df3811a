"""What the journal costs a route, and whether `show` slows down as the journal grows.

Needs intentusnet==1.3.0, and about 2 GB in the temporary folder for the million requests.
"""

import itertools
import json
import random
import sqlite3
from contextlib import ExitStack, closing
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory

import intentusnet
from click.testing import CliRunner
from rounds import best_of, report

from intentrouter import Router, agent
from intentrouter_journal import Journal

PAYLOAD = {"n": 1}


@agent("job")
def echo(env):
    return env.payload


class TheirEcho(intentusnet.BaseAgent):
    def __init__(self, router):
        capability = intentusnet.Capability(intentusnet.IntentRef(name="job", version="1.0"))
        super().__init__(intentusnet.AgentDefinition("echo", capabilities=[capability]), router)

    def handle_intent(self, env):
        return intentusnet.AgentResponse.success(env.payload, agent="echo")


def ours(cleanup, path):
    journal = Journal(path)
    router = cleanup.enter_context(Router([echo], plugins=[journal]))
    return lambda: router.send("job", PAYLOAD).payload == PAYLOAD and not journal.failures


def theirs(folder):
    runtime = intentusnet.IntentusRuntime(record_dir=str(folder))
    runtime.register_agent(TheirEcho)
    send, calls = runtime.client().send_intent, itertools.count()

    def case():
        if next(calls) % 100 == 0:
            runtime.trace_sink.clear()  # it keeps every span, and a growing heap would slow it
        return send("job", PAYLOAD).payload == PAYLOAD

    return case


def fill(path, count):
    """Record one request and copy it under new ids. Returns a thousand of the trace ids."""
    with Router([echo], plugins=[Journal(path)]) as router:
        router.send("job", PAYLOAD)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        database.execute(
            """WITH RECURSIVE copies(n, id) AS (
                SELECT 2, lower(hex(randomblob(16)))
                UNION ALL SELECT n + 1, lower(hex(randomblob(16))) FROM copies WHERE n < ?
            )
            INSERT INTO requests
            SELECT n, started, intent, tenant, id, duration, error, agent, agents,
                json_object(id, 0, lower(hex(randomblob(16))), 0), envelope, response, routes
            FROM copies, (SELECT * FROM requests LIMIT 1)""",
            [count],
        )
        sql = "SELECT trace_id FROM requests WHERE number = ?"
        numbers = random.sample(range(1, count + 1), 1000)
        return [database.execute(sql, [number]).fetchone()[0] for number in numbers]


def show(path, ids):
    """The command without the interpreter's start, which would hide any difference."""
    (point,) = entry_points(group="intentrouter.commands", name="journal")
    command, runner, turns = point.load(), CliRunner(), itertools.cycle(ids)

    def case():
        wanted = next(turns)
        result = runner.invoke(command, ["show", wanted[:16], "--db", str(path), "--json"])
        return json.loads(result.stdout)["traceId"] == wanted

    return case


def main(stored=1_000_000):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        small, large = folder / "small.db", folder / "large.db"
        shows = {"small": show(small, fill(small, 1000)), "large": show(large, fill(large, stored))}
        best = best_of(shows, calls=60)
        report(f"show, {stored:,} stored, to 1,000", best["large"], best["small"], at_most=2)
        routes = {
            "new": ours(cleanup, folder / "new.db"),
            "full": ours(cleanup, large),
            "intentusnet": theirs(folder / "records"),
        }
        best = best_of(routes, calls=3000)  # long enough to include SQLite's checkpoints
        peer = best["intentusnet"]
        report("recorded route, to intentusnet recording", best["new"], peer, at_most=0.5)
        report(f"the same with {stored:,} stored", best["full"], peer)


if __name__ == "__main__":
    main()
