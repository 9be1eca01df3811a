import os
import subprocess
import sys

import pytest
from remote_rigs import TOKEN, eventually, free_port

from intentrouter import PluginError, Router


@pytest.fixture
def configured(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def configured(text):
        path = tmp_path / "intentrouter.toml"
        path.write_text(f'[router]\nplugins = ["remote"]\nstrict = true\n{text}')
        return Router.from_config(path)

    return configured


def test_a_process_agent_is_found_beside_the_config_file(configured, tmp_path):
    (tmp_path / "beside_the_config.py").write_text(
        "import os, intentrouter\n"
        "pid = intentrouter.agent('pid', name='pid')(lambda env: os.getpid())"
    )

    with configured('[[plugins.remote.process]]\nagent = "beside_the_config:pid"') as router:
        assert router.send("pid").unwrap() != os.getpid()


def test_http_peers_take_their_token_from_the_environment(configured, http_rig, monkeypatch):
    monkeypatch.setenv("PEER_TOKEN", TOKEN)
    peers = "".join(
        f'[[plugins.remote.http]]\nurl = "{url}"\ntoken_env = "PEER_TOKEN"\nprefix = "far-"\n'
        for url in (f"http://127.0.0.1:{free_port()}", f"{http_rig.url}/")
    )

    with configured(peers + "[agents.far-nester]\nenabled = false") as router:
        assert router.send("do.echo", 1).metadata.agent == "far-doer"
        assert "far-nester" not in router.agents


def test_a_celery_app_is_named(configured, celery_rig, tmp_path):
    (tmp_path / "named_celery_app.py").write_text(
        f"import celery\napp = celery.Celery(broker={celery_rig.redis.url!r}, set_as_current=False)"
    )

    with configured('[plugins.remote.celery]\napp = "named_celery_app:app"\nqueue = "shared"') as r:
        eventually(lambda: r.send("do.echo", 1).payload == 1)


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("proces = []", "Did you mean 'process'"),
        ('process = ["a:b"]', "as a table, with agent ="),
        ("process = {workers = 2}", "needs the key 'agent'"),
        ('process = {agent = "a:b", worker = 2}', "Did you mean 'workers'"),
        ('process = {agent = "a:b", workers = "2"}', "workers must be a whole number"),
        ('process = {agent = "nowhere:b"}', "Cannot import 'nowhere:b'"),
        ('http = {url = "", token = "hunter2"}', "Did you mean 'token_env'"),
        ('http = {url = "", token_env = "hunter2"}', "is not set"),
        ("http = {url = 5}", "url must be of type str"),
        ('celery = {app = "os:sep"}', "app must be of type Celery"),
    ],
)
def test_a_wrong_table_says_what_to_change(configured, table, text):
    with pytest.raises(PluginError, match=text) as caught:
        configured(f"[plugins.remote]\n{table}")

    assert "hunter2" not in str(caught.value)


def test_with_no_table_the_plugin_is_idle_and_imports_no_transport_library():
    program = """
import sys, intentrouter
router = intentrouter.Router(strict=True)
router.load_plugins(["remote"])
heavy = {"celery", "click", "httpx", "redis", "waitress"}
print(list(router.agents), sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] []\n"


def test_a_missing_extra_is_named(configured, monkeypatch):
    monkeypatch.setitem(sys.modules, "celery", None)

    with pytest.raises(PluginError, match=r"pip install 'intentrouter-remote\[celery\]'"):
        configured('[plugins.remote.celery]\napp = "os:sep"')
