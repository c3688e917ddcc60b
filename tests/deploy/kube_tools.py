"""Installs Helm, etcd, kube-apiserver, Compose and actionlint from conda-forge, into a cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

PINNED = (
    "kubernetes-server=1.34.3",
    "kubernetes-helm=4.2.0",
    "etcd=3.4.16",
    "docker-compose=5.5.1",
    "actionlint=1.7.12",
)
# A test may wait out another's try and then its own, within its time limit.
INSTALL_SECONDS = 240


class Unavailable(Exception):
    pass


def install() -> Path:
    """Gives the folder of the programs."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shoal"
    prefix = cache / f"kube-tools-{hashlib.sha256(repr(PINNED).encode()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            if not shutil.which("micromamba"):
                raise Unavailable("micromamba, which installs Helm and the rest, is not on PATH")
            shutil.rmtree(prefix, ignore_errors=True)
            channel = ["--override-channels", "--channel", "conda-forge"]
            command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel]
            try:
                done = subprocess.run(
                    [*command, *PINNED], capture_output=True, text=True, timeout=INSTALL_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise Unavailable(f"conda-forge took more than {INSTALL_SECONDS} s") from None
            if done.returncode != 0:
                raise Unavailable(f"micromamba could not install {PINNED}: {done.stderr[-500:]}")
            (prefix / "installed").touch()
    return prefix / "bin"


if __name__ == "__main__":
    try:
        install()
    except Unavailable as reason:
        print(f"Skipped: {reason}")
        raise SystemExit(77) from None
