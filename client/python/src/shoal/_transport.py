"""All that differs between blocking and asyncio calls.

The client is written once, as coroutines over a Transport. BlockingTransport blocks where the other
would suspend, so `finish` runs those coroutines with no event loop.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc

from ._endpoint import Endpoint
from ._errors import CancelledError

T = TypeVar("T")


class Call(NamedTuple):
    """A call that has begun. Any thread may cancel it."""

    read: Callable[[], Coroutine[Any, Any, bytes | None]]  # None after the last response.
    cancel: Callable[[], object]


class Transport(Protocol):
    def __init__(self, endpoint: Endpoint) -> None: ...

    def start(self, method: str, request: bytes | Iterator[bytes], timeout: float | None) -> Call:
        """On the wire, a single response is a stream of one."""

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs code that blocks."""

    async def close(self) -> None: ...


class BlockingTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._metadata = endpoint.metadata
        self._channel = endpoint.open(grpc)

    def start(self, method: str, request: bytes | Iterator[bytes], timeout: float | None) -> Call:
        channel = self._channel
        kind = channel.unary_stream if isinstance(request, bytes) else channel.stream_stream
        call = kind(method)(request, timeout=timeout, metadata=self._metadata)

        async def read() -> bytes | None:
            return next(call, None)

        return Call(read, call.cancel)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self) -> None:
        self._channel.close()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that awaits only a BlockingTransport."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a blocking call was suspended")


class AsyncTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # A channel belongs to a loop, and a client may be made before one runs, or outlive it.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._channel: Any = None
        self._uploader: BlockingTransport | None = None

    def start(self, method: str, request: bytes | Iterator[bytes], timeout: float | None) -> Call:
        if not isinstance(request, bytes):
            return self._start_upload(method, request, timeout)
        if self._loop is None or self._loop.is_closed():
            self._loop, self._channel = asyncio.get_running_loop(), self._endpoint.open(grpc.aio)
        loop, metadata = self._loop, self._endpoint.metadata
        call = self._channel.unary_stream(method)(request, timeout=timeout, metadata=metadata)

        async def read() -> bytes | None:
            task = asyncio.current_task()
            assert task
            cancellations = task.cancelling()
            try:
                response = await call.read()
            except asyncio.CancelledError:
                # gRPC raises this for a cancelled call too, which must not end the caller's task.
                if task.cancelling() > cancellations:
                    raise
                raise CancelledError("the call was cancelled") from None
            return response if isinstance(response, bytes) else None

        def cancel() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(call.cancel)

        return Call(read, cancel)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def close(self) -> None:
        if self._uploader:
            await self._uploader.close()
        if self._loop is not None and not self._loop.is_closed():
            await self._channel.close()

    def _start_upload(self, method: str, pieces: Iterator[bytes], timeout: float | None) -> Call:
        # When a server refuses an upload midway, grpc.aio replaces its status with INTERNAL.
        self._uploader = self._uploader or BlockingTransport(self._endpoint)
        call = self._uploader.start(method, pieces, timeout)
        return Call(lambda: self.offload(lambda: finish(call.read())), call.cancel)
