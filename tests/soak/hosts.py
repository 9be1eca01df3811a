"""Starts, measures and kills the processes that serve `host.py`."""

import http.client
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil

TOKEN = secrets.token_urlsafe()
INTENTROUTER = [sys.executable, "-m", "intentrouter"]


class Host:
    def __init__(self, name, folder, services):
        self.log = folder / f"{name}.log"
        self.killed = self.going = self.hung = False
        variables = {
            "INTENTROUTER_TOKEN": TOKEN,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "SOAK_SERVICES": services.url,
        }
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                [*INTENTROUTER, "serve", "--app", "host:router", "--port", "0", "--threads", "8"],
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_serving(self):
        limit = time.monotonic() + 300
        while not (found := re.search(r"http://127\.0\.0\.1:(\d+)\D", self.log.read_text())):
            if self.process.poll() is not None or time.monotonic() > limit:
                raise RuntimeError(f"A host did not start:\n{self.log.read_text()}")
            time.sleep(0.1)
        self.port = int(found[1])
        self.children = self.process.children(recursive=True)

    def lines(self, intent, payload, *, key=None, session=None, accept="application/x-ndjson"):
        """Send a request, and give each of its events and then its response."""
        if self.going:  # its port may be another program's by now
            raise ConnectionRefusedError
        envelope = {"intent": intent, "payload": payload}
        if session:
            envelope["context"] = {"sessionId": session}
        if key:
            envelope["metadata"] = {"headers": {"Idempotency-Key": key}}
        headers = {
            "Accept": accept,
            "Authorization": f"Bearer {TOKEN}",
            "Content-Type": "application/json",
        }
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)) as link:
            link.request("POST", "/execute", json.dumps(envelope), headers)
            with link.getresponse() as reply:
                yield from (json.loads(line) for line in reply if line.strip())

    def send(self, intent, payload=None, **options):
        [response] = self.lines(intent, payload, **options, accept="application/json")
        return response

    def measure(self):
        """What the host and its children hold now."""
        sample = {"memory": 0, "threads": 0, "descriptors": 0}
        for process in [self.process, *self.process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                sample["memory"] += process.memory_info().rss / 2**20
                sample["threads"] += process.num_threads()
                sample["descriptors"] += process.num_fds()
        return sample | self.send("soak.vitals")["payload"]

    def kill(self):
        self.killed = self.going = True
        with suppress(psutil.NoSuchProcess):
            self.process.kill()

    def stop(self):
        self.going = True
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        try:
            self.process.wait(60)
        except psutil.TimeoutExpired:
            self.hung = True
            self.kill()

    def orphans(self):
        """The children that have outlived it."""
        living = []
        for child in psutil.wait_procs(self.children, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    living.append(child.pid)
        return living
