from collections.abc import Iterator
from pathlib import Path

import pytest
from cluster import TWO_STAGES, Cluster
from tiny_models import write_random_model


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A tiny random model, with a token for each byte and a ChatML template."""
    return write_random_model(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="session")
def cluster(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """A coordinator and two workers, each a process. Tests share it, and must leave it idle."""
    with Cluster(model, tmp_path_factory.mktemp("cluster"), *TWO_STAGES) as running:
        yield running
        assert running.stop() == 0, running.log()
