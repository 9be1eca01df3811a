"""The arguments of `Durable`, and `[plugins.durable]`."""

import pytest
from durable_kit import KEY, Script

from intentrouter import PluginError, Router
from intentrouter_durable import Durable


@pytest.fixture
def configure(tmp_path):
    def configure(table, **overrides):
        path = tmp_path / "intentrouter.toml"
        path.write_text(f"[router]\nstrict = true\nplugins = ['durable']\n{table}")
        return Router.from_config(path, agents=[Script("order", 1, 2).agent], **overrides)

    return configure


def twice(router):
    with router:
        return [router.send("order", headers={KEY: "k"}).payload for _ in range(2)]


def test_the_table_switches_it_on_with_a_file_beside_the_config(configure, tmp_path):
    router = configure("[plugins.durable]\nStore = 'state.db'\nmax-runs = 3")

    assert (router.find_plugin(Durable).questions(), router.check()) == ([], [])
    assert twice(router) == [1, 1]
    assert (tmp_path / "state.db").exists()


def test_the_store_can_come_from_the_environment(configure, store, monkeypatch):
    monkeypatch.setenv("OUR_STORE", store)

    assert twice(configure("[plugins.durable]\nstore_env = 'OUR_STORE'")) == [1, 1]


def test_without_its_table_it_is_idle(configure):
    assert twice(configure("")) == [1, 2]


def test_one_that_the_host_gives_beats_the_table(configure, tmp_path):
    assert twice(
        configure("[plugins.durable]\nstore = 'a.db'", plugins=[Durable(tmp_path / "b.db")])
    ) == [1, 1]
    assert not (tmp_path / "a.db").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "needs either store"),
        ("store = 'a'\nstore_env = 'B'", "needs either store"),
        ("store_env = 'NO_SUCH_VARIABLE'", "no environment variable that is set"),
        ("store = ''", "not empty"),
        ("store = ':memory:'", "must outlive the process"),
        ("store = 'sqlite:///a.db'", "plain path of a SQLite file"),
        ("store = 'a'\nlese = 3", "Did you mean 'lease'"),
        ("store = 'a'\nlease = 0", "lease must be a finite number"),
        ("store = 'a'\nlease = nan", "lease must be a finite number"),
        ("store = 'a'\nkeep_days = '7'", "keep_days must be a number"),
        ("store = 'a'\nmax_runs = 1.5", "max_runs must be a whole number"),
        ("store = 'a'\nsynchronous = 'off'", "'full' or 'normal'"),
        ("store = 'a'\ninclude_secrets = 'no'", "true or false"),
        ("store = 'a'\nscope = 'user'", "function of the envelope"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_remedy(configure, table, message):
    with pytest.raises(PluginError, match=message):
        configure(f"[plugins.durable]\n{table}")


def test_it_serves_one_open_router_at_a_time(tmp_path):
    durable = Durable(tmp_path / "state.db")
    first = Router([Script("order", 1).agent], plugins=[durable])

    with pytest.raises(PluginError, match="serves another router"):
        Router(plugins=[durable], strict=True)
    assert twice(first) == twice(Router([Script("order", 2).agent], plugins=[durable])) == [1, 1]
