"""The blocking client: the asyncio one, run on a BlockingTransport."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from ._batches import AsyncBatches
from ._client import AsyncClient
from ._connection import Retry
from ._endpoint import DEFAULT_ADDRESS, FilePath
from ._replies import Chunk
from ._streams import AsyncReplyStream, AsyncStream
from ._transport import BlockingTransport, finish

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def _forward(
    method: Callable[Concatenate[Any, P], R], convert: Callable[[R], T]
) -> Callable[Concatenate[Any, P], T]:
    """A method that calls `method` of `self._core`, with the same parameters and docstring."""

    @functools.wraps(method)
    def forward(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return convert(method(self._core, *args, **kwargs))

    return forward


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return _forward(method, finish)


class Stream(Generic[T]):
    """Items as they arrive, for `for`. Leaving its `with` block cancels it."""

    def __init__(self, core: AsyncStream[T]) -> None:
        self._core = core

    def cancel(self) -> None:
        """Stops the server's work on it, and ends the iteration. Any thread may call this."""
        self._core.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.cancel()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return finish(self._core.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class ReplyStream(Stream[Chunk]):
    """A reply as it is generated."""

    reply = _blocking(AsyncReplyStream.reply)


class Batches:
    """Durable batch jobs: `Client.batches`."""

    def __init__(self, core: AsyncBatches) -> None:
        self._core = core

    submit = _blocking(AsyncBatches.submit)
    get = _blocking(AsyncBatches.get)
    wait = _blocking(AsyncBatches.wait)
    results = _forward(AsyncBatches.results, Stream[dict[str, Any]])
    cancel = _blocking(AsyncBatches.cancel)
    delete = _blocking(AsyncBatches.delete)
    list = _blocking(AsyncBatches.list)


class _Core(AsyncClient):
    _transport = BlockingTransport


class Client:
    """Talks to a cluster. Threads may share it. The first call makes the connection.

    Args:
        address: The coordinator's `--grpc` address, as HOST:PORT.
        api_key: By default, the variable SHOAL_API_KEY.
        tls: Encrypts, trusting the public authorities.
        ca_file: Encrypts, trusting only the certificates in this PEM file.
        timeout: Seconds for each call that names none, with all its retries. By default, no limit.
        retry: By default, `Retry()`.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        tls: bool = False,
        ca_file: FilePath | None = None,
        timeout: float | None = None,
        retry: Retry | None = None,
    ) -> None:
        self._core = _Core(
            address, api_key=api_key, tls=tls, ca_file=ca_file, timeout=timeout, retry=retry
        )
        self.batches = Batches(self._core.batches)

    chat = _blocking(AsyncClient.chat)
    stream_chat = _forward(AsyncClient.stream_chat, ReplyStream)
    generate = _blocking(AsyncClient.generate)
    stream_generate = _forward(AsyncClient.stream_generate, ReplyStream)
    tokenize = _blocking(AsyncClient.tokenize)
    detokenize = _blocking(AsyncClient.detokenize)
    model_info = _blocking(AsyncClient.model_info)
    status = _blocking(AsyncClient.status)
    close = _blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()
