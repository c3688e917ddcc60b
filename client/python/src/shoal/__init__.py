"""A client for Shoal inference clusters.

with shoal.Client("127.0.0.1:7400") as client:
    print(client.chat([{"role": "user", "content": "Hello"}]).text)
"""

from ._batches import AsyncBatches
from ._blocking import Batches, Client, ReplyStream, Stream
from ._client import AsyncClient
from ._connection import Retry
from ._errors import (
    AuthenticationError,
    CancelledError,
    ContextLengthError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidRequestError,
    NotFoundError,
    ResourceExhaustedError,
    ShoalError,
    StreamInterruptedError,
    UnavailableError,
)
from ._replies import Chunk, FinishReason, Reply, ToolCall, Usage
from ._requests import ChatOptions, Message, Options
from ._streams import AsyncReplyStream, AsyncStream
from .v1.batch_pb2 import Batch
from .v1.inference_pb2 import ClusterStatus, ModelInfo, Token

__all__ = [
    "AsyncBatches",
    "AsyncClient",
    "AsyncReplyStream",
    "AsyncStream",
    "AuthenticationError",
    "Batch",
    "Batches",
    "CancelledError",
    "ChatOptions",
    "Chunk",
    "Client",
    "ClusterStatus",
    "ContextLengthError",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "FinishReason",
    "InvalidRequestError",
    "Message",
    "ModelInfo",
    "NotFoundError",
    "Options",
    "Reply",
    "ReplyStream",
    "ResourceExhaustedError",
    "Retry",
    "ShoalError",
    "Stream",
    "StreamInterruptedError",
    "Token",
    "ToolCall",
    "UnavailableError",
    "Usage",
]
