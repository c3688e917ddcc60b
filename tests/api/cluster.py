"""Real `shoal` processes for tests."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import openai

ROOT = Path(__file__).resolve().parents[2]
SHOAL = os.environ.get("SHOAL_BINARY", str(ROOT / "build/shoal"))
# These tests are of CPU workers, also on a host that has a GPU.
os.environ.update(CUDA_VISIBLE_DEVICES="", SHOAL_SYSFS="/nonexistent")
# With the user's own secrets, a cluster would refuse the tests' clients.
for _secret in ("SHOAL_API_KEY", "SHOAL_CLUSTER_TOKEN"):
    os.environ.pop(_secret, None)

PATIENCE = 120.0
ONE_THREAD = ("--threads", "1")
TWO_STAGES = ("--stages", "2", *ONE_THREAD)

T = TypeVar("T")


def eventually(condition: Callable[[], T | None]) -> T:
    """Waits for a true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def background(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A process that is killed when the block ends. The options are Popen's."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def worker(address: str, *flags: str) -> contextlib.AbstractContextManager[subprocess.Popen[Any]]:
    """A CPU worker, in the background. pytest shows its log if the test fails."""
    return background(SHOAL, "worker", "--join", address, "--device", "cpu", *ONE_THREAD, *flags)


class Cluster:
    """`shoal serve`, or another command that hosts a coordinator, on free ports.

    Its log and its state go in `folder`. A later flag overrides an earlier one. With
    `stderr`, whoever reads that must copy the start of the log there.
    """

    def __init__(
        self,
        model: Path,
        folder: Path,
        *flags: str,
        command: str = "serve",
        stderr: Path | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._log = folder / "log"
        ports = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        state = ["--state-dir", str(folder / "state")]
        with (stderr or self._log).open("w") as log:
            self.process = subprocess.Popen(
                [SHOAL, command, str(model), *ports, *state, *flags], stdout=log, stderr=log
            )
        try:
            self.grpc, self.http = self.await_log(r"gRPC on (\S+) and HTTP on (\S+)\n").groups()
            if command == "serve":
                eventually(lambda: self.request("/readyz")[0] == 200)
        except BaseException:
            self.stop()
            raise
        self.client = openai.OpenAI(
            base_url=f"http://{self.http}/v1",
            api_key="unused",
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            # Every reply is then checked against the client's own types.
            _strict_response_validation=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.stop()

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def await_log(self, pattern: str) -> re.Match[str]:
        eventually(lambda: re.search(pattern, self.log()) or self.process.poll() is not None)
        match = re.search(pattern, self.log())
        assert match, self.log()
        return match

    def shoal(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a client command, which must succeed."""
        command = [SHOAL, *arguments, "--server", self.grpc]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done

    def status(self) -> Any:
        return json.loads(self.shoal("status", "--json").stdout)

    def await_status(self, **expected: int) -> None:
        eventually(lambda: expected.items() <= self.status().items())

    def request(self, path: str, body: object = None) -> tuple[int, Any]:
        """GETs, or POSTs bytes or JSON. Gives the status, and the JSON or the text."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE)
        try:
            connection.request("GET" if data is None else "POST", path, data)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(text) if is_json else text

    def post(self, path: str, **fields: Any) -> Any:
        """The reply to a request that must succeed."""
        status, reply = self.request(path, fields)
        assert status == 200, reply
        return reply

    def rendered(self, **fields: Any) -> str:
        """The prompt that the chat template makes of a chat's fields."""
        tokens = self.post("/tokenize", **fields)["tokens"]
        return self.post("/detokenize", tokens=tokens)["prompt"]

    def connect(self) -> socket.socket:
        host, port = self.http.split(":")
        return socket.create_connection((host, int(port)), timeout=PATIENCE)

    def begin(self, path: str, body: object, header_lines: str = "") -> socket.socket:
        """POSTs JSON, and leaves the response unread."""
        data = json.dumps(body).encode()
        connection = self.connect()
        head = f"POST {path} HTTP/1.1\r\n{header_lines}Content-Length: {len(data)}\r\n\r\n"
        connection.sendall(head.encode() + data)
        return connection
