"""The tarball and the wheel of scripts/release, in a root that has nothing but glibc."""

import hashlib
import os
import re
import ssl
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pytest
import slow_hub
from cluster import ROOT, SHOAL
from test_packages import run

RELEASE = ROOT / "scripts/release"
ASK = ["--prompt=Hi", "--max-tokens=8", "--temperature=0", "--threads=1", "--ignore-eos"]
SANDBOX = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", "--proc", "/proc"]
SANDBOX += ["--dev", "/dev", "--tmpfs", "/tmp", "--clearenv", "--setenv", "HOME", "/tmp"]


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Path:
    for probe in ("dpkg-query --version", "bwrap --unshare-all --ro-bind / / --proc /proc true"):
        if subprocess.run(probe, shell=True, capture_output=True).returncode != 0:
            pytest.exit(f"Skipped: `{probe}` fails here", returncode=77)
    out = tmp_path_factory.mktemp("a release")
    run(RELEASE, "--build", Path(SHOAL).parent, "--out", out)
    return out


@pytest.fixture(scope="module")
def unpacked(release: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    prefix = tmp_path_factory.mktemp("a prefix")
    run("tar", "-xf", *release.glob("*.tar.gz"), "-C", prefix, "--strip-components=1")
    return prefix


def bare_root(prefix: Path, *more: str | Path) -> list[str | Path]:
    """Runs the `shoal` under `prefix` through a link, as `uv tool install` makes one."""
    glibc = run("dpkg-query", "--listfiles", "libc6:" + run("dpkg", "--print-architecture").strip())
    loader = re.findall(r"^\s*(/\S+)", run("ldd", SHOAL), re.M)
    files = [*loader, *re.findall(r"^/.*/lib[^/]*\.so\.\d$", glibc, re.M)]
    binds = [word for file in files for word in ("--ro-bind", file, file)]
    binds += ["--ro-bind", prefix, "/opt/a b", "--symlink", "/opt/a b/bin/shoal", "/bin/shoal"]
    return [*SANDBOX, *binds, *more, "/bin/shoal"]


def check_two_workers_answer(prefix: Path, model: Path, state: Path) -> None:
    shoal = bare_root(prefix, "--ro-bind", model, "/model")
    assert run(*shoal, "--version") == run(SHOAL, "--version")
    expected = run(SHOAL, "run", model, *ASK, "--state-dir", state)
    assert run(*shoal, "run", "/model", "--stages=2", *ASK) == expected != ""


def test_the_tarball_answers(unpacked: Path, model: Path, tmp_path: Path) -> None:
    check_two_workers_answer(unpacked, model, tmp_path)


def test_the_wheel_answers_and_uninstalls(release: Path, model: Path, tmp_path: Path) -> None:
    prefix = tmp_path / "env"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    run(*pip, "install", "--no-index", *release.glob("*.whl"))
    check_two_workers_answer(prefix, model, tmp_path)
    run(*pip, "uninstall", "--yes", "shoal-cluster")
    assert [path for path in prefix.rglob("*") if "shoal" in str(path.relative_to(prefix))] == []


def test_the_wheel_takes_no_name_of_the_sdk(release: Path) -> None:
    (wheel,) = release.glob("*.whl")
    sdk = tomllib.loads((ROOT / "client/python/pyproject.toml").read_text())["project"]["name"]
    assert not wheel.name.startswith(sdk.replace("-", "_") + "-")
    with zipfile.ZipFile(wheel) as archive:
        tops = {Path(name.split("/")[0]).suffix for name in archive.namelist()}
    assert tops == {".data", ".dist-info"}


def test_the_wheels_tag_is_the_newest_glibc_that_is_needed(release: Path, unpacked: Path) -> None:
    symbols = run("objdump", "-T", unpacked / "bin/shoal", *(unpacked / "lib/shoal").iterdir())
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols)))
    (wheel,) = release.glob("*.whl")
    assert wheel.name.endswith(f"-manylinux_2_{newest}_{os.uname().machine}.whl")


def test_the_checksums(release: Path) -> None:
    (sums,) = release.glob("*.sha256")
    assert sorted(sums.read_text().splitlines()) == sorted(
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}"
        for file in release.iterdir()
        if file != sums
    )


def test_every_library_has_its_licence(unpacked: Path) -> None:
    licences = unpacked / "share/doc/shoal/licences"
    packages = re.findall(r"^(\S+)\t\S+=\S+$", (licences / "SOURCES").read_text(), re.M)
    assert all((licences / package).stat().st_size for package in packages)
    installed = run("dpkg-query", "--show", "-f", "${binary:Package} ", *packages).split()
    covered = {Path(line).name for line in run("dpkg-query", "-L", *installed).splitlines()}
    libraries = {path.name for path in (unpacked / "lib/shoal").iterdir()}
    assert "libstdc++.so.6" in libraries and libraries <= covered
    assert not [name for name in libraries if re.match(r"lib(c|m|cuda|nccl)\.", name)]
    assert (licences / "common-licenses/LGPL-3").is_file()
    assert "Redistributions in binary" in (licences / "../xgrammar/LICENSE.picojson").read_text()
    has_cuda = "cuda: not built in" not in run(SHOAL, "--version")
    assert (licences / "cuda-runtime").is_file() == has_cuda


@pytest.fixture(scope="module")
def hub(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[str, Path]]:
    """The URL of a hub that speaks HTTPS, and its certificate."""
    folder = tmp_path_factory.mktemp("hub")
    words = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=hub"
    run(*words.split(), "-addext", "subjectAltName=IP:127.0.0.1", cwd=folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    with slow_hub.serve(model, "127.0.0.1", lambda _: None, tls) as url:
        yield url, folder / "cert"


DEBIAN = "/etc/ssl/certs/ca-certificates.crt"
FEDORA = "/etc/pki/tls/certs/ca-bundle.crt"
BUNDLED = "/opt/a b/share/shoal/ca-certificates.crt"


@pytest.mark.parametrize(
    ("trusting", "distrusting", "works"),
    [
        (DEBIAN, None, True),
        (FEDORA, None, True),
        (BUNDLED, None, True),
        (None, None, False),
        (BUNDLED, DEBIAN, False),
        (BUNDLED, FEDORA, False),
    ],
)
def test_downloads_trust_the_hosts_authorities_or_else_the_bundled_ones(
    unpacked: Path, hub: tuple[str, Path], trusting: str, distrusting: str, works: bool
) -> None:
    url, certificate = hub
    more: list[str | Path] = ["--setenv", "HF_ENDPOINT", url]
    if trusting:
        more += ["--ro-bind", certificate, trusting]
    if distrusting:
        more += ["--ro-bind", unpacked / "share/shoal/ca-certificates.crt", distrusting]
    pull = [*bare_root(unpacked, *more), "pull", slow_hub.MODEL]
    done = subprocess.run(pull, capture_output=True, text=True, timeout=60)
    assert (done.returncode == 0) == works, done.stderr
    assert works or "self-signed certificate" in done.stderr


@pytest.mark.parametrize("flags", [["--build"], ["--build", "/nonexistent"], ["--wheel"]])
def test_wrong_flags_are_refused(flags: list[str]) -> None:
    done = subprocess.run([RELEASE, *flags], capture_output=True, text=True, timeout=10)
    assert done.returncode == 2
    assert re.match("Usage: |/nonexistent is not a build folder", done.stderr)


def test_the_workflows_pass_actionlint(tools: Path) -> None:
    run(tools / "actionlint", *(ROOT / ".github/workflows").glob("*.yml"))
