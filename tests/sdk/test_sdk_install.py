"""The package as its users get it."""

import importlib.metadata
import re
import sys
import venv
from pathlib import Path

import shoal
from cluster import Cluster
from sdk_package import EXAMPLE, PIP, ROOT, copy_sources, run

# The oldest grpc.aio cancels a dropped call by itself, so only the newest can test this.
BREAKS_OUT = """
import asyncio, sys, shoal

async def main():
    async with asyncio.timeout(60), shoal.AsyncClient(sys.argv[1]) as client:
        async for _ in client.stream_generate("x", ignore_eos=True):
            break
        while (await client.status()).running_requests:
            await asyncio.sleep(0.01)

asyncio.run(main())
"""


def check_example(python: str | Path, cluster: Cluster, cwd: Path, **variables: str) -> None:
    output = run(python, "-W", "error", EXAMPLE, cluster.grpc, cwd=cwd, **variables)
    steps = [r"on 2 workers", r"\[\d+ tokens\]", "job completed", "q1 {'role'", r"is a shoal\? ."]
    assert re.search(".*".join(steps), output, re.DOTALL), output


def test_the_wheel_is_typed_and_runs_on_its_oldest_libraries(
    cluster: Cluster, tmp_path: Path
) -> None:
    package = Path(shoal.__file__).parent
    assert not package.is_relative_to(ROOT)
    assert (package / "py.typed").exists()
    for proto in (ROOT / "proto/shoal/v1").glob("*.proto"):
        assert (package / f"v1/{proto.stem}_pb2.pyi").exists()
    floors = [f"{name}>={importlib.metadata.version(name)}" for name in ("grpcio", "protobuf")]
    assert importlib.metadata.requires("shoal-sdk") == floors
    version = importlib.metadata.version("shoal-sdk")
    assert f"project(Shoal VERSION {version} " in (ROOT / "CMakeLists.txt").read_text()
    check_example(sys.executable, cluster, tmp_path, PYTHONPATH=str(package.parent))


def test_a_git_url_installs_with_no_compiler(cluster: Cluster, tmp_path: Path) -> None:
    """Into an empty environment, so with the newest libraries."""
    repository = tmp_path / "repository"
    copy_sources(repository)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
        run(*git, *command, cwd=repository)
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    url = f"git+{repository.as_uri()}#subdirectory=client/python"
    no_compiler = {"CC": "false", "CXX": "false"}
    run(*PIP, "--python", python, "install", "--no-compile", url, cwd=tmp_path, **no_compiler)
    check_example(python, cluster, tmp_path)
    run(python, "-c", BREAKS_OUT, cluster.grpc, cwd=tmp_path)
