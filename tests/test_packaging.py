"""The package as a stranger installs it: outside the checkout, with nothing else beside it."""

import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
README = (PROJECT / "README.md").read_text("utf-8")
BLOCKS = re.findall(r"(?:```|invisible-code-block: )python\n(.*?)(?:```|-->)", README, re.S)

pytestmark = pytest.mark.whole_project


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def pip(*arguments, python=sys.executable, cwd):
    run(sys.executable, "-m", "pip", "--python", python, *arguments, cwd=cwd)


@pytest.fixture
def source(tmp_path):
    """A copy, so that building leaves nothing in the checkout."""
    litter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(PROJECT, tmp_path / "source", ignore=litter)


def install_and_run_the_example(requirement, tmp_path):
    venv.create(tmp_path / "env")
    python = str(tmp_path / "env" / "bin" / "python")
    pip("install", "--no-compile", requirement, python=python, cwd=tmp_path)
    for block in BLOCKS:
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
        run(python, "-W", "error", "-c", block, cwd=tmp_path)


def test_the_wheel_holds_the_library_alone_and_runs_the_readmes_example(source, tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", "wheels", str(source), cwd=tmp_path)
    (wheel,) = tmp_path.glob("wheels/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()

    assert {re.split("[/-]", name)[0] for name in names} == {"intentrouter"}
    assert "intentrouter/py.typed" in names
    install_and_run_the_example(str(wheel), tmp_path)
    installed = {each.name.split("-")[0] for each in tmp_path.glob("env/lib/*/*/*.dist-info")}
    assert installed - {"typing_extensions"} == {"attrs", "cattrs", "intentrouter", "pluggy"}
    command = subprocess.run([tmp_path / "env/bin/intentrouter"], capture_output=True, text=True)
    assert command.returncode == 2
    assert "[cli]" in command.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_readmes_example_runs_when_installed_from_git(source, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *step, cwd=source)

    install_and_run_the_example(f"git+{source.as_uri()}", tmp_path)
