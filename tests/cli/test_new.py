import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_newcomer_goes_from_nothing_to_an_installed_tested_plugin(folder):
    # pip builds in the source folder, so it gets a copy.
    source = folder / "source"
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "intentrouter", source / "intentrouter", ignore=caches)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    foreign = ("PYTHONPATH", "PYTEST", "COV")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    environment["PIP_NO_COMPILE"] = "0"  # pip reads this as the value of its `compile` setting

    def run(command):
        program, *arguments = shlex.split(command)
        done = subprocess.run(
            [folder / "venv/bin" / program, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip install ./source[cli]")
    install, send, test = run("intentrouter new hello-bot").splitlines()[-3:]
    run(install)
    (plugin,) = json.loads(run("intentrouter plugins --json"))
    assert (plugin["name"], plugin["agents"]) == ("hello-bot", ["intentrouter_hello_bot.greet"])
    assert '"text": "Hello, Ada"' in run(send)
    assert "3 passed" in run(test)
    assert run("intentrouter check") == "No problems in 1 agent.\n"


@pytest.mark.parametrize(
    ("name", "plugin"), [("class", "class"), ("a_b2", "a_b2"), ("intentrouter-tide", "tide")]
)
def test_any_fit_name_gives_a_project_that_compiles(cli, name, plugin):
    assert cli("new", name).status == 0
    project = tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["intentrouter"] == {plugin: f"intentrouter_{plugin}"}
    modules = list(Path(name).rglob("*.py"))
    assert {path.stem for path in modules} == {"__init__", "contracts", f"test_{plugin}"}
    for path in modules:
        compile(path.read_text(), path, "exec")


@pytest.mark.whole_project
def test_the_package_passes_strict_mypy(cli):
    cli("new", "tide")
    command = [sys.executable, "-m", "mypy", "--strict", "tide/intentrouter_tide"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "name", ["", "My Bot", "../up", "a/b", "9lives", "a-", "é", "a\n", "a" * 41, "intentrouter"]
)
def test_an_unfit_name_is_refused_and_nothing_is_written(cli, name):
    result = cli("new", name)
    assert result.status == 2
    assert "name" in result.err
    assert os.listdir() == ["shop.py"]


def test_the_name_of_an_installed_plugin_is_refused(cli):
    assert "would clash" in cli("new", "repobot").err
    assert not Path("repobot").exists()


@pytest.mark.parametrize("existing", ["tide", "tide/README.md", "tide/notes.txt"])
def test_nothing_is_overwritten(cli, write, existing):
    write(existing, "mine")
    before = sorted(Path().rglob("*"))
    result = cli("new", "tide")
    assert (result.status, "exists already" in result.err) == (2, True)
    assert (sorted(Path().rglob("*")), Path(existing).read_text()) == (before, "mine")


def test_an_empty_folder_is_used(cli):
    Path("tide").mkdir()
    assert cli("new", "tide").status == 0
    assert Path("tide/pyproject.toml").exists()
