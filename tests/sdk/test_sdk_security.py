"""TLS and API keys, on a real cluster."""

import ssl
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

import pytest
import shoal
from cluster import ONE_THREAD, PATIENCE, Cluster
from sdk_package import run

KEY = "a-key-for-the-tests-0123456789"
ROW = {"custom_id": "a", "prompt": "x", "max_tokens": 2}


@pytest.fixture(scope="module")
def secrets(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("secrets")
    for name in ("server", "stranger"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
            f" -keyout {name}.key -out {name}.pem"
        )
        run(*command.split(), cwd=folder)
    (folder / "api-key").write_text(KEY + "\n")
    return folder


@pytest.fixture(scope="module")
def guarded(model: Path, secrets: Path) -> Iterator[str]:
    files = {"--tls-cert": "server.pem", "--tls-key": "server.key", "--api-key-file": "api-key"}
    flags = [word for flag, name in files.items() for word in (flag, str(secrets / name))]
    trust = ssl.create_default_context(cafile=secrets / "server.pem")

    class TlsCluster(Cluster):
        def request(self, path: str, body: object = None) -> tuple[int, Any]:
            """Enough for the wait until it is ready."""
            with closing(HTTPSConnection(self.http, timeout=PATIENCE, context=trust)) as connection:
                connection.request("GET", path)
                return connection.getresponse().status, None

    with TlsCluster(model, secrets, *ONE_THREAD, "--context", "256", *flags) as served:
        yield served.grpc


def calls(client: Any) -> list[Any]:
    """One of each shape: unary, streamed responses and streamed requests."""
    return [
        lambda: client.status().ready,
        lambda: client.generate("x", max_tokens=2).tokens,
        lambda: client.batches.submit([ROW]).id,
    ]


def test_the_key_is_an_argument_or_a_variable(
    connect: Any, guarded: str, secrets: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    saved_on_windows = secrets / "windows.pem"
    saved_on_windows.write_text((secrets / "server.pem").read_text(), "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("SHOAL_API_KEY", "overridden")
    given = connect(guarded, ca_file=secrets / "server.pem", api_key=KEY)
    monkeypatch.setenv("SHOAL_API_KEY", f"\ufeff{KEY}\r\n")
    for client in (given, connect(guarded, ca_file=saved_on_windows)):
        assert all(call() for call in calls(client))


@pytest.mark.parametrize("key", [None, "wrong"])
def test_a_missing_or_wrong_key(connect: Any, guarded: str, secrets: Path, key: str | None) -> None:
    for call in calls(connect(guarded, ca_file=secrets / "server.pem", api_key=key)):
        with pytest.raises(shoal.AuthenticationError, match="key"):
            call()


def test_an_untrusted_server_is_refused(connect: Any, guarded: str, secrets: Path) -> None:
    for trust in ({"ca_file": secrets / "stranger.pem"}, {"tls": True}):
        with pytest.raises(shoal.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            connect(guarded, api_key=KEY, **trust).status()


def test_neither_side_falls_back_to_plain_text(
    connect: Any, guarded: str, secrets: Path, cluster: Cluster
) -> None:
    for client in (connect(guarded), connect(cluster.grpc, ca_file=secrets / "server.pem")):
        with pytest.raises(shoal.UnavailableError):
            client.status()
