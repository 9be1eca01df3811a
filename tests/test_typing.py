import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.whole_project
def test_typical_user_code_passes_strict_mypy(tmp_path):
    shutil.copy(Path(__file__).with_name("typed_user_code.py"), tmp_path)

    command = [sys.executable, "-m", "mypy", "--strict", "typed_user_code.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
