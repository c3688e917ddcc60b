"""Builds the Python SDK away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "client/python/examples/tour.py"
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command: str | Path, cwd: Path, **variables: str) -> str:
    environment = {**os.environ, "PYTHONUTF8": "1", **variables}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_sources(checkout: Path) -> Path:
    """Gives the package's folder, in a checkout that has nothing generated."""
    generated = shutil.ignore_patterns("*_pb2.py*", "__pycache__", "dist")
    for folder in ("client/python", "proto/shoal"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=generated)
    return checkout / "client/python"


def install_wheel(folder: Path) -> Path:
    """Builds a source distribution, and from that alone a wheel. Gives where it installed that."""
    build = (sys.executable, "-m", "hatchling", "build", "--directory", folder, "--target")
    run(*build, "sdist", cwd=copy_sources(folder / "checkout"))
    shutil.rmtree(folder / "checkout")
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "sdist")
    run(*build, "wheel", cwd=next((folder / "sdist").iterdir()))
    wheel = next(folder.glob("*-py3-none-any.whl"))
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", "site", wheel, cwd=folder)
    return folder / "site"
