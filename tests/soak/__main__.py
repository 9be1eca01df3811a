"""Mixed load on two hosts that share their stores: `python tests/soak [SECONDS]`.

One host is killed or stopped again and again. The other lives on, so that a leak shows.

The load has payments, undoing, timers, conversations and a provider that flaps. The run fails if a
request is lost, stranded or paid twice, if a seat stays held, or if the other host's memory,
threads or descriptors grow.
"""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import verdict
from clients import PATIENCE, Clients
from hosts import INTENTROUTER, Host
from services import Services

CLIENTS, PAUSE = 6, 0.25  # about half a core, with the restarts
SECONDS_BETWEEN_KILLS = (5, 15)


class Soak:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.services, self.clients = Services(), Clients()
        self.hosts, self.samples = [], []
        self.kills_after_payment = self.graceful_stops = 0
        self.stopped = threading.Event()

    def start_host(self):
        host = Host(f"host-{len(self.hosts)}", self.folder, self.services)
        self.cleanup.callback(host.stop)
        host.wait_until_serving()
        self.hosts.append(host)
        self.clients.serving.append(host)
        return host

    def run(self, seconds):
        survivor = self.start_host()
        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            jobs = [pool.submit(self.clients.run, self.stopped, PAUSE) for _ in range(CLIENTS)]
            jobs.append(pool.submit(self.kill_hosts))
            try:
                end = time.monotonic() + seconds
                while time.monotonic() < end:
                    time.sleep(seconds / 100)
                    self.samples.append(survivor.measure())
            finally:
                self.stopped.set()
        for job in jobs:
            job.result()
        limit = time.monotonic() + PATIENCE
        while self.unfinished() and time.monotonic() < limit:
            time.sleep(2)

    def kill_hosts(self):
        """End one host after another: by a kill at the worst moment or at any, or gracefully."""
        for end in itertools.cycle([self.kill_after_payment, self.stop_gracefully, Host.kill]):
            host = self.start_host()
            if self.stopped.wait(random.uniform(*SECONDS_BETWEEN_KILLS)):
                return
            end(host)
            host.process.wait()
            if self.stopped.is_set():
                return

    def stop_gracefully(self, host):
        host.stop()
        self.graceful_stops += 1

    def kill_after_payment(self, host):
        """The bank has paid, and the host never hears of it."""
        struck = threading.Event()

        def strike(pid):
            if pid == host.process.pid and not host.killed:
                host.kill()
                self.kills_after_payment += 1
                struck.set()

        self.services.after_payment = strike
        struck.wait(10)
        host.kill()

    def command(self, *arguments):
        done = subprocess.run(
            [*INTENTROUTER, *arguments, "--json"],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            check=True,
        )
        return json.loads(done.stdout)

    def unfinished(self):
        config = self.folder / "store.toml"
        config.write_text('[router]\nplugins = ["durable"]\n[plugins.durable]\nstore = "state.db"')
        return self.command("durable", "list", "--unfinished", "--config", config)

    def faults(self):
        killed = {host.process.pid for host in self.hosts if host.killed}
        counts = {
            "kills": len(killed),
            "graceful stops": self.graceful_stops,
            "kills just after a payment": self.kills_after_payment,
            "spans of the measured host": self.samples[-1]["spans"],
            "requests in the journal": len(
                self.command("journal", "list", "--db", "journal.db", "--limit", "9999")
            ),
        }
        yield from verdict.judge_answers(self.clients)
        yield from verdict.judge_payments(self.clients.owed, self.services.payments, killed)
        yield from verdict.judge_seats(self.clients.trips, self.services.seats)
        yield from verdict.judge_coverage(self.clients, self.services, counts)
        yield from verdict.judge_growth(self.samples)
        yield from verdict.judge_logs(self.hosts)
        yield from (f"Stranded: {request}" for request in self.unfinished())
        for host in self.hosts:
            if host.hung:
                yield f"{host.log.stem} did not stop within a minute."
            if orphans := host.orphans():
                yield f"These processes outlived {host.log.stem}: {orphans}."


def main():
    parser = argparse.ArgumentParser(prog="python tests/soak", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=600, help="600 if left out")
    seconds = parser.parse_args().seconds
    if not seconds >= 30:
        parser.error("A run needs at least 30 seconds, to meet each kind of trouble.")
    folder = Path(tempfile.mkdtemp(prefix="intentrouter-soak-"))
    print(f"Soaking for {seconds:g} seconds in {folder}", flush=True)
    with ExitStack() as cleanup:
        soak = Soak(folder, cleanup)
        soak.run(seconds)
    if faults := list(soak.faults()):
        print(*faults[:50], sep="\n")
        sys.exit(f"Failed, with {len(faults)} faults. The logs and stores are in {folder}.")
    shutil.rmtree(folder)
    print("Passed.")


if __name__ == "__main__":
    main()
