import asyncio
import atexit
import contextlib
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from sdk_package import ROOT, install_wheel

# Test modules import the package, so it is installed before they are collected.
_folder = Path(tempfile.mkdtemp(prefix="shoal-sdk-"))
atexit.register(shutil.rmtree, _folder)
sys.path += [str(install_wheel(_folder)), str(ROOT / "tests/api")]

import shoal  # noqa: E402
from cluster import TWO_STAGES, Cluster  # noqa: E402
from sdk_doubles import SCRIPTED, OnLoop, Server  # noqa: E402
from tiny_models import write_random_model  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its context is long enough that a reply without `max_tokens` outlasts any test."""
    return write_random_model(tmp_path_factory.mktemp("model") / "tiny", context=65536)


@pytest.fixture(scope="session")
def cluster(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    flags = (*TWO_STAGES, "--context", "65536")
    with Cluster(model, tmp_path_factory.mktemp("cluster"), *flags) as running:
        yield running


@pytest.fixture(scope="session")
def scripted(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("scripted")
    with Cluster(SCRIPTED.write(folder / "model"), folder, *TWO_STAGES) as running:
        yield running


@pytest.fixture
def mock() -> Iterator[Server]:
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def loop() -> Iterator[asyncio.AbstractEventLoop]:
    running = asyncio.new_event_loop()
    thread = threading.Thread(target=running.run_forever)
    thread.start()
    yield running
    running.call_soon_threadsafe(running.stop)
    thread.join()
    running.close()


@pytest.fixture(params=["blocking", "asyncio"])
def connect(
    request: pytest.FixtureRequest, loop: asyncio.AbstractEventLoop
) -> Iterator[Callable[..., Any]]:
    """Makes clients. A test that takes this runs with each kind."""
    with contextlib.ExitStack() as clients:

        def make(address: str, **settings: Any) -> Any:
            settings = {"timeout": 120, "retry": shoal.Retry(first_delay=0.002), **settings}
            if request.param == "blocking":
                return clients.enter_context(shoal.Client(address, **settings))
            return clients.enter_context(OnLoop(shoal.AsyncClient(address, **settings), loop))

        yield make


@pytest.fixture
def client(connect: Callable[..., Any], cluster: Cluster) -> Any:
    return connect(cluster.grpc)
