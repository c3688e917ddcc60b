import contextlib
from collections.abc import Iterator

import grpc


class ShoalError(Exception):
    """The base of every failure of a call, and the type of one that has no other."""


class InvalidRequestError(ShoalError, ValueError):
    """The request is wrong, and the message says where."""


class ContextLengthError(InvalidRequestError):
    """The prompt leaves no room in the context. The message has both counts."""


class AuthenticationError(ShoalError):
    """The API key is missing or wrong."""


class NotFoundError(ShoalError):
    """No job has that id."""


class FailedPreconditionError(ShoalError):
    """The job or the server is in the wrong state for this."""


class ResourceExhaustedError(ShoalError):
    """The server's queue or disk is full."""


class UnavailableError(ShoalError):
    """The cluster cannot be reached, or cannot serve now."""


class StreamInterruptedError(UnavailableError):
    """A stream broke, and its repetition did not begin with what had been delivered."""


class DeadlineExceededError(ShoalError, TimeoutError):
    """The call's `timeout` has passed."""


class CancelledError(ShoalError):
    """The stream was cancelled, or the client closed. A cancelled task raises asyncio's own."""


_BY_CODE: dict[grpc.StatusCode, type[ShoalError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.OUT_OF_RANGE: ContextLengthError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: AuthenticationError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
    grpc.StatusCode.FAILED_PRECONDITION: FailedPreconditionError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ResourceExhaustedError,
}


def from_grpc(error: grpc.RpcError, address: str) -> ShoalError:
    """For a call that this side did not cancel."""
    code, details = error.code(), error.details()
    # A server that shuts down cancels its calls.
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return UnavailableError(f"the cluster at {address} is unavailable: {details}")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceededError(f"the cluster at {address} did not finish within the timeout")
    if kind := _BY_CODE.get(code):
        return kind(details)
    return ShoalError(f"{code.name}: {details}")


@contextlib.contextmanager
def checking(argument: str) -> Iterator[None]:
    """Names the argument that protobuf or json refuses, as they do not."""
    try:
        yield
    except KeyError as error:
        raise InvalidRequestError(f"{argument} lacks {error}") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InvalidRequestError(f"{argument}: {error}") from None
