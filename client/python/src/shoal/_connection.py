"""Deadlines and retries."""

import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

from ._errors import (
    CancelledError,
    DeadlineExceededError,
    ResourceExhaustedError,
    ShoalError,
    UnavailableError,
    from_grpc,
)
from ._transport import Call, Transport

M = TypeVar("M", bound=Message)
# An upload is a function that gives its serialized messages, from the first.
Request: TypeAlias = Message | Callable[[], Iterator[bytes]]

_CANCEL_CHECK_SECONDS = 0.05
_LONGEST_TIMEOUT = 1e8  # gRPC takes one that overflows its clock to have passed.
# Programs seed the global generator, and would then all come back at the same moment.
_entropy = random.SystemRandom()


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How often a call is tried while the cluster is unavailable or its queue is full.

    The delay, in seconds, doubles up to `max_delay`. Each pause is from half of it to all of it.
    """

    attempts: int = 6
    first_delay: float = 0.25
    max_delay: float = 8.0

    def __post_init__(self) -> None:
        if not (self.attempts >= 1 and self.first_delay >= 0 and self.max_delay >= 0):
            raise ValueError(f"{self} needs at least one attempt, and no negative delay")

    def _pauses(self) -> Iterator[float]:
        delay = self.first_delay
        for _ in range(self.attempts - 1):
            yield min(delay, self.max_delay) * _entropy.uniform(0.5, 1)
            delay *= 2


@dataclass
class Connection:
    address: str
    transport: Transport
    timeout: float | None
    retry: Retry
    closed: bool = False

    def deadline(self, timeout: float | None) -> float:
        seconds = self.timeout if timeout is None else timeout
        return math.inf if seconds is None else time.monotonic() + seconds

    async def call(
        self,
        method: str,
        request: Request,
        response: type[M],
        deadline: float,
        retry: Retry | None = None,
    ) -> M:
        """Makes a call that has one response."""
        exchange = Exchange(self, method, request, deadline, retry)
        while True:
            try:
                data = await exchange.read()
                if data is None or await exchange.read() is not None:
                    raise ShoalError(f"{method} did not give exactly one response")
                return response.FromString(data)
            except ShoalError as error:
                await exchange.repeat_or_raise(error)

    async def close(self) -> None:
        self.closed = True
        await self.transport.close()


class Exchange:
    """A call and its repetitions, under one deadline. It begins at once."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        request: Request,
        deadline: float,
        retry: Retry | None = None,
    ) -> None:
        self._connection = connection
        self._method = method
        self._request = request
        self._deadline = deadline
        self._retry = retry or connection.retry
        self.cancelled = False
        self.renew_attempts()
        self._call = self._start()

    def renew_attempts(self) -> None:
        self._pauses = self._retry._pauses()

    def cancel(self) -> None:
        self.cancelled = True
        self.abandon()

    def abandon(self) -> None:
        """Frees the server when this side will read no more."""
        self._call.cancel()

    async def read(self) -> bytes | None:
        try:
            self._check_wanted()
            return await self._call.read()
        except grpc.RpcError as error:
            self._check_wanted()
            raise from_grpc(error, self._connection.address) from None
        except BaseException:
            self.abandon()
            raise

    async def repeat_or_raise(self, error: ShoalError) -> None:
        # From the Batches service this means a full disk, which does not pass in seconds.
        queue_is_full = isinstance(error, ResourceExhaustedError) and "Inference/" in self._method
        may_pass = queue_is_full or isinstance(error, UnavailableError)
        if not may_pass or (pause := next(self._pauses, None)) is None:
            raise error
        resume = time.monotonic() + pause
        while (left := min(resume, self._deadline) - time.monotonic()) > 0:
            await self._connection.transport.sleep(min(left, _CANCEL_CHECK_SECONDS))
            self._check_wanted()
        if resume >= self._deadline:
            raise DeadlineExceededError(f"the timeout passed before a retry: {error}") from error
        self._call = self._start()

    def _start(self) -> Call:
        self._check_wanted()
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise DeadlineExceededError("the timeout passed before the call could be made")
        request = self._request
        return self._connection.transport.start(
            f"/shoal.v1.{self._method}",
            request.SerializeToString() if isinstance(request, Message) else request(),
            None if left > _LONGEST_TIMEOUT else left,
        )

    def _check_wanted(self) -> None:
        if self.cancelled:
            raise CancelledError("the stream was cancelled") from None
        if self._connection.closed:
            raise CancelledError("the client is closed") from None
