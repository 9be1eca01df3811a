"""A host in a process of its own: `chat_host.py FOLDER STORE DURABLE DIES_AT TEXT[=KEY]...`."""

import os
import signal
import sys
from pathlib import Path

from chat_shop import CANCEL, Order, Person

from intentrouter import IntentEnvelope, Router, hookimpl
from intentrouter_chat import Conversation
from intentrouter_chat._storage import store as storage
from intentrouter_durable import Durable
from intentrouter_text import TextRouter

LEASE = 1


def cancelled(folder):
    """As a provider that honours keys would have it."""
    return sorted(int(each.read_text()) for each in Path(folder).glob("cancelled-*"))


def host(folder, store, is_durable, dies_at=None):
    def die(moment):
        if moment == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)

    class Moments:
        @hookimpl(tryfirst=True)
        def intentrouter_before_admit(self, request):
            if request.has_own_key:
                die("marked as used")

        @hookimpl(trylast=True)
        def intentrouter_routed(self, request):
            if request.has_own_key:
                die("answered")

    @CANCEL.handler(name="cancel")
    def cancel(order: Order, env: IntentEnvelope) -> str:
        die("begun")
        key = env.metadata.headers["Idempotency-Key"]
        Path(folder, f"cancelled-{key}").write_text(str(order.order))
        die("done")
        return f"Cancelled {order.order}."

    durable = [Durable(Path(folder, "durable.db"), lease=LEASE)] if is_durable else []
    plugins = [*durable, TextRouter(model=None), Conversation(store), Moments()]
    return Router([cancel], plugins=plugins)


if __name__ == "__main__":
    folder, store, durable, dies_at, *messages = sys.argv[1:]
    storage._LEASE = LEASE
    with host(folder, store, durable == "durable", dies_at) as router:
        print("ready", flush=True)
        sys.stdin.readline()
        for text, _, key in (each.partition("=") for each in messages):
            print(Person(router)(text, key=key).status)
