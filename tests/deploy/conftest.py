import sys
from collections.abc import Iterator
from pathlib import Path

import kube_tools
import pytest

sys.path.append(str(Path(__file__).parents[1] / "api"))

from control_plane import ControlPlane  # noqa: E402
from tiny_models import write_random_model  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def tools() -> Path:
    try:
        return kube_tools.install()
    except kube_tools.Unavailable as reason:
        # So that CTest reports a skip, where it would hide pytest's own.
        pytest.exit(f"Skipped: {reason}", returncode=77)


@pytest.fixture(scope="session")
def kube(tools: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tools, tmp_path_factory.mktemp("kube")) as running:
        yield running
