import os
import sys
from pathlib import Path

import pytest
from needs import need_program

sys.path.insert(0, str(Path(__file__).parent / "support"))  # children import from there too

from remote_rigs import CeleryRig, HttpRig, ProcessRig, Redis


@pytest.fixture(scope="session")
def redis_installed():
    need_program("redis-server", "redis-server")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            patch.delenv(name)  # they would outrank the tests' own broker
        yield


@pytest.fixture(scope="session")
def process_rig():
    return ProcessRig()


@pytest.fixture(scope="session")
def http_rig(tmp_path_factory):
    with HttpRig(tmp_path_factory.mktemp("http")) as rig:
        yield rig


@pytest.fixture(scope="session")
def redis_server(redis_installed, tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def celery_rig(redis_server, tmp_path_factory):
    with CeleryRig(tmp_path_factory.mktemp("celery"), redis_server, "shared") as rig:
        yield rig


@pytest.fixture(scope="module", params=["process", "http", "celery"])
def rig(request):
    return request.getfixturevalue(f"{request.param}_rig")


@pytest.fixture(scope="module", params=["http", "celery"])
def peer_rig(request):
    return request.getfixturevalue(f"{request.param}_rig")
