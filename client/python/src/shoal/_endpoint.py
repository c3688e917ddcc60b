"""Where a cluster is, the credentials for it, and how a channel to it is set up."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import grpc

FilePath: TypeAlias = str | os.PathLike[str]

DEFAULT_ADDRESS = "127.0.0.1:7400"
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 512 << 20),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # Pings tell a long prefill from a host that has died.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Between its attempts to connect a channel fails calls at once, which would waste retries.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


@dataclass(frozen=True)
class Endpoint:
    target: str
    credentials: grpc.ChannelCredentials | None
    metadata: tuple[tuple[str, str], ...]

    def open(self, api: Any) -> Any:
        """`api` is grpc or grpc.aio."""
        if self.credentials is None:
            return api.insecure_channel(self.target, _CHANNEL_OPTIONS)
        return api.secure_channel(self.target, self.credentials, _CHANNEL_OPTIONS)


def make_endpoint(
    address: str, api_key: str | None, tls: bool, ca_file: FilePath | None
) -> Endpoint:
    if "/" in address or not address.rpartition(":")[2].isdigit():
        raise ValueError(f"the address must be the HOST:PORT of --grpc, not {address!r}")
    key = os.environ.get("SHOAL_API_KEY", "") if api_key is None else api_key
    key = key.removeprefix("\ufeff").strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the API key must be one line of printable ASCII")
    roots = None if ca_file is None else Path(ca_file).read_bytes().removeprefix(b"\xef\xbb\xbf")
    if roots is not None and b"-----BEGIN CERTIFICATE-----" not in roots:
        raise ValueError(f"{ca_file} holds no PEM certificate")
    return Endpoint(
        target=f"dns:///{address}",
        credentials=grpc.ssl_channel_credentials(roots) if tls or roots else None,
        metadata=(("authorization", f"Bearer {key}"),) if key else (),
    )
