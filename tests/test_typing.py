import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import intentrouter

TESTS = Path(__file__).parent

pytestmark = pytest.mark.whole_project


@pytest.fixture(scope="module")
def mypy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    # mypy does not follow the import hook of an editable install.
    environment = os.environ | {"PYTHONPATH": str(Path(intentrouter.__file__).parents[1])}

    def run(source):
        (folder / "user_code.py").write_text(source)
        command = [sys.executable, "-m", "mypy", "--strict", "user_code.py"]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return run


def test_typical_user_code_passes_strict_mypy(mypy):
    result = mypy((TESTS / "typed_user_code.py").read_text())
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_mistake_with_a_contract_is_reported_on_its_own_line_and_nothing_else_is(mypy):
    source, mark = (TESTS / "contracts/typed_caller.py").read_text(), "  # type: ignore"
    planted = {at for at, line in enumerate(source.splitlines(), 1) if line.endswith(mark)}

    result = mypy(source.replace(mark, ""))

    reported = re.findall(r"^user_code\.py:(\d+): error", result.stdout, re.MULTILINE)
    assert set(map(int, reported)) == planted, result.stdout + result.stderr
