"""Three packages that share only their contracts, in a host of each kind."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import connections
from transactions_hosts import PATIENCE, DjangoHost

from intentrouter import IntentContext, agent

SHOP = Path(__file__).parent / "shop"
PACKAGES = ("orders", "stock", "mail")


def install(kind, package, site):
    """What pip leaves of a distribution: its package, and its entry point."""
    name = f"shop_{package}"
    shutil.copytree(SHOP / kind / package / name, site / name)
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[intentrouter]\n{name} = {name}.plugin\n")
    return site


@pytest.fixture
def run_in_shop(database, tmp_path):
    for table in ("orders", "reservations", "mails"):
        database.sql(f"DROP TABLE IF EXISTS {table}")

    def run(kind, *arguments, settings="settings"):
        folder = tmp_path / "host"
        if not folder.exists():
            shutil.copytree(SHOP / kind / "host", folder)
            shutil.copy(SHOP / "customers.py", folder)
            sites = [install(kind, each, tmp_path / each) for each in PACKAGES]
            paths.extend([*sites, shutil.copytree(SHOP / "contracts", tmp_path / "shared")])
        environment = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "SHOP_URL": database.url}
        if kind == "django":
            environment["DJANGO_SETTINGS_MODULE"] = settings
            environment["SHOP_DATABASE"] = json.dumps(database.django)
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE * 4,
        )

    paths = []
    return run


@pytest.mark.parametrize("kind", ["django", "sqlalchemy"])
def test_eight_customers_get_their_own_orders_and_no_trace_of_a_failed_one(
    run_in_shop, database, kind
):
    done = run_in_shop(kind, "customers.py")

    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout)
    assert [cake for _, cake, _ in answers.values()] == [None] * 8
    placed = sorted((user, each) for user, orders in answers.items() for each in orders if each)
    assert len(placed) == 16
    assert sorted(database.sql("SELECT owner, id FROM orders")) == placed
    reserved = database.sql("SELECT owner, item FROM reservations")
    assert sorted(reserved) == [(user, "tea") for user, _ in placed]
    mails = database.sql("SELECT owner, body FROM mails")
    assert sorted(mails) == sorted((user, f"Order {order}") for user, order in placed)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_settings_module_is_enough_for_the_command_line(run_in_shop, database):
    database.sql("CREATE TABLE reservations (id INTEGER PRIMARY KEY, item TEXT, owner TEXT)")
    command = ["-P", "-m", "intentrouter", "send", "stock.reserve"]  # -P: as the script does

    assert run_in_shop("django", *command, '"tea"').returncode == 0
    assert run_in_shop("django", *command, '"cake"').returncode == 1
    assert database.sql("SELECT item FROM reservations") == [("tea",)]
    wrong = run_in_shop("django", *command, settings="setings").stderr
    assert "Cannot load DJANGO_SETTINGS_MODULE=setings: ModuleNotFoundError" in wrong


@pytest.mark.parametrize("database", ["postgres"], indirect=True)  # SQLite has one writer at a time
def test_eight_users_inside_at_once_each_see_only_their_own_rows(host):
    inside = threading.Barrier(8, timeout=PATIENCE)

    @agent("order")
    def order(env, context):
        host.write(env.context.user_id)
        inside.wait()
        seen = context.call("look")
        inside.wait()
        return seen

    @agent("look")
    def look(env):
        return [env.context.user_id, *host.read()]

    def place(user):
        try:
            return router.call("order", context=IntentContext(user_id=user))
        finally:
            if isinstance(host, DjangoHost):
                connections.close_all()

    router, users = host.router(order, look), [f"user{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(place, users)) == [[user, user] for user in users]

    assert host.rows() == users
