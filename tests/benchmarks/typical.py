"""The request that applications really send, on this tree and on release 1.1."""

import importlib.util
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import attrs

RELEASE = "b264698"
PROJECT = Path(__file__).parents[2]


@attrs.frozen
class Item:
    sku: str
    quantity: int
    price: float


@attrs.frozen
class Order:
    id: int
    items: list[Item]


ORDER = {"id": 7, "items": [{"sku": f"s{n}", "quantity": n, "price": 2.5} for n in range(3)]}


def typical_request(package):
    """A tenant, baggage with a secret, an environment, a deadline, a typed payload and a plugin."""

    class Audit:
        routed = 0

        @package.hookimpl
        def intentrouter_admit(self, envelope):
            if envelope.context.tenant_id is None:
                return package.ErrorInfo("UNAUTHORIZED", "Sign in first.")
            return None

        @package.hookimpl
        def intentrouter_routed(self, response):
            self.routed += response.ok

    @package.agent("order.place", input=Order)
    def place(env):
        return len(env.payload.items)

    send = package.Router([place], plugins=[Audit()], environment="prod").send

    def case():
        context = package.IntentContext(tenant_id="acme", baggage={"locale": "en", "token": "t"})
        return send("order.place", ORDER, context=context, deadline=5).payload == 3

    return case


@contextmanager
def release_folder():
    """The release's `intentrouter/`, taken from git."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "intentrouter"], cwd=PROJECT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def import_release(folder):
    """Under another name, so that both versions can take turns in one process."""
    spec = importlib.util.spec_from_file_location("release", folder / "intentrouter/__init__.py")
    sys.modules["release"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
