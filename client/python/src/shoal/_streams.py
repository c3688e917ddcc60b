from collections import deque
from typing import Generic, Protocol, Self, TypeVar

from ._connection import Exchange
from ._errors import CancelledError, ShoalError
from ._replies import Chunk, Reply, ReplyDecoder

T = TypeVar("T")


class Decoder(Protocol[T]):
    """Gives each item once, however often the call is repeated.

    It raises StreamInterruptedError if a repetition does not begin with what was delivered.
    """

    def decode(self, data: bytes) -> list[T]: ...

    def rewind(self, *, delivered: bool) -> None:
        """The call begins again. If the caller has seen nothing, it may come out differently."""

    def end(self) -> None: ...


class AsyncStream(Generic[T]):
    """Items as they arrive, for `async for`. Leaving its `async with` block cancels it."""

    def __init__(self, exchange: Exchange, decoder: Decoder[T]) -> None:
        self._exchange = exchange
        self._decoder = decoder
        self._ready: deque[T] = deque()
        self._delivered = False
        self._complete = False
        self._failure: ShoalError | None = None

    def cancel(self) -> None:
        """Stops the server's work on it, and ends the iteration. Any thread may call this."""
        self._exchange.cancel()

    def __del__(self) -> None:
        # As after a `break`. Recent versions of grpc.aio would let the call run on.
        self._exchange.abandon()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        self.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            while not (self._ready or self._complete):
                await self._receive()
        except CancelledError:
            if not self._exchange.cancelled:
                raise
        if self._exchange.cancelled or not self._ready:
            raise StopAsyncIteration
        self._delivered = True
        # Only progress that is kept earns new attempts, or a call might be repeated for ever.
        self._exchange.renew_attempts()
        return self._ready.popleft()

    async def _receive(self) -> None:
        if self._failure:
            raise self._failure
        try:
            if (data := await self._read()) is None:
                self._decoder.end()
                self._complete = True
            else:
                self._ready += self._decoder.decode(data)
        except ShoalError as error:
            self._failure = error
            self._exchange.abandon()
            raise

    async def _read(self) -> bytes | None:
        while True:
            try:
                return await self._exchange.read()
            except ShoalError as error:
                await self._exchange.repeat_or_raise(error)
                self._decoder.rewind(delivered=self._delivered)


class AsyncReplyStream(AsyncStream[Chunk]):
    """A reply as it is generated."""

    def __init__(self, exchange: Exchange) -> None:
        self._reply_decoder = ReplyDecoder()
        super().__init__(exchange, self._reply_decoder)

    async def reply(self) -> Reply:
        """Waits for the end, and gives the whole reply. CancelledError if it was cancelled."""
        while not self._complete:
            await self._receive()
            self._ready.clear()
        return self._reply_decoder.whole()
