"""What stands in for a model, a server and an asyncio program."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import grpc
import shoal
from tiny_models import ScriptedModel

SCRIPTED = ScriptedModel(
    {
        "call": [
            b"<think>\nHm.\n</think>\n\nLet me look.\n",
            "<tool_call>",
            b'\n{"name": "weather", "arguments": {"city": "Z\xc3',
            b'\xbcrich"}}\n',
            "</tool_call>",
        ],
        "halt": [b"okHA", b"LT", b"!x"],
    }
)


class OnLoop:
    """An object of the asyncio client, behind the blocking client's interface."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if isinstance(member, shoal.AsyncBatches):
            return OnLoop(member, self._loop)
        return lambda *args, **kwargs: self._run(lambda: member(*args, **kwargs))

    def _run(self, call: Callable[[], Any]) -> Any:
        async def outcome() -> tuple[Any, Exception | None]:
            try:
                result = call()
                return await result if inspect.isawaitable(result) else result, None
            except Exception as error:
                return None, error

        result, error = asyncio.run_coroutine_threadsafe(outcome(), self._loop).result()
        if error:
            raise error
        is_wrapped = isinstance(result, shoal.AsyncStream | shoal.AsyncClient)
        return OnLoop(result, self._loop) if is_wrapped else result

    def __enter__(self) -> Any:
        return self.__aenter__()

    def __exit__(self, *error: object) -> None:
        self.__aexit__(*error)

    def __iter__(self) -> Any:
        return self.__aiter__()

    def __next__(self) -> Any:
        try:
            return self.__anext__()
        except StopAsyncIteration:
            raise StopIteration from None


class Server(grpc.GenericRpcHandler):
    """Answers each call of a method with the next of its scripts, and then with the last again.

    A script's step is a response, a status to fail with, or a function to call.
    """

    def __init__(self) -> None:
        self.scripts: dict[str, list[list[Any]]] = {}
        self.requests: dict[str, list[list[bytes]]] = defaultdict(list)
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._server.stop(None).wait()

    def service(self, details: Any) -> Any:
        method = details.method.rpartition("/")[2]

        def answer(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
            scripts, calls = self.scripts[method], self.requests[method]
            script = scripts[min(len(calls), len(scripts) - 1)]
            calls.append(received := [next(requests)])
            for step in script:
                if isinstance(step, grpc.StatusCode):
                    context.abort(step, "as scripted")
                received += requests
                if callable(step):
                    step()
                else:
                    yield step.SerializeToString()

        return grpc.stream_stream_rpc_method_handler(answer)
