from collections.abc import Iterable
from typing import ClassVar, Self, Unpack

from ._batches import AsyncBatches
from ._connection import Connection, Exchange, M, Request, Retry
from ._endpoint import DEFAULT_ADDRESS, FilePath, make_endpoint
from ._errors import checking
from ._replies import Reply
from ._requests import ChatOptions, Message, Options, chat_request, generate_request
from ._streams import AsyncReplyStream
from ._transport import AsyncTransport, Transport
from .v1 import inference_pb2 as pb


class AsyncClient:
    """Talks to a cluster from asyncio. It takes the arguments of `Client`.

    Tasks of one event loop may share it. Cancelling a task cancels its request.
    """

    _transport: ClassVar[type[Transport]] = AsyncTransport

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
        transport = self._transport(make_endpoint(address, api_key, tls, ca_file))
        self._connection = Connection(address, transport, timeout, retry or Retry())
        self.batches = AsyncBatches(self._connection)

    async def chat(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        **options: Unpack[ChatOptions],
    ) -> Reply:
        """Answers a conversation, through the model's chat template."""
        return await self.stream_chat(messages, timeout=timeout, **options).reply()

    def stream_chat(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        **options: Unpack[ChatOptions],
    ) -> AsyncReplyStream:
        """Starts `chat`, and gives its reply as it comes."""
        return self._stream("Chat", chat_request(messages, options), timeout)

    async def generate(
        self,
        prompt: str | Iterable[int],
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Reply:
        """Continues a text, or token ids."""
        return await self.stream_generate(prompt, timeout=timeout, **options).reply()

    def stream_generate(
        self,
        prompt: str | Iterable[int],
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> AsyncReplyStream:
        """Starts `generate`, and gives its reply as it comes."""
        return self._stream("Generate", generate_request(prompt, options), timeout)

    async def tokenize(
        self, text: str, *, add_bos: bool = False, timeout: float | None = None
    ) -> list[int]:
        """Gives the ids of a text. `add_bos` adds BOS if the model wants one."""
        with checking("text"):
            request = pb.TokenizeRequest(text=text, add_bos=add_bos)
        return list((await self._call("Tokenize", request, pb.TokenizeResponse, timeout)).ids)

    async def detokenize(self, ids: Iterable[int], *, timeout: float | None = None) -> str:
        """Gives the text of ids. Invalid UTF-8 becomes U+FFFD."""
        with checking("ids"):
            request = pb.DetokenizeRequest(ids=ids)
        return (await self._call("Detokenize", request, pb.DetokenizeResponse, timeout)).text

    async def model_info(self, *, timeout: float | None = None) -> pb.ModelInfo:
        return await self._call("GetModelInfo", pb.GetModelInfoRequest(), pb.ModelInfo, timeout)

    async def status(self, *, timeout: float | None = None) -> pb.ClusterStatus:
        """Tells whether the cluster is ready, who holds what, and how busy it is."""
        request = pb.GetClusterStatusRequest()
        return await self._call("GetClusterStatus", request, pb.ClusterStatus, timeout)

    async def close(self) -> None:
        """Disconnects. Calls that are open, and later ones, raise CancelledError."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def _stream(self, method: str, request: Request, timeout: float | None) -> AsyncReplyStream:
        deadline = self._connection.deadline(timeout)
        return AsyncReplyStream(
            Exchange(self._connection, f"Inference/{method}", request, deadline)
        )

    async def _call(
        self, method: str, request: Request, response: type[M], timeout: float | None
    ) -> M:
        deadline = self._connection.deadline(timeout)
        return await self._connection.call(f"Inference/{method}", request, response, deadline)
