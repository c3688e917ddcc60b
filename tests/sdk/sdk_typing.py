"""Never run: scripts/lint checks that the types reach a user, through the blocking wrappers too.

Strict mypy reports an ignore that is not needed, so each marks a mistake that must be caught.
"""

from typing import Any, assert_type

import shoal


def blocking(client: shoal.Client) -> None:
    assert_type(client.chat([{"role": "user"}], tools=[], seed=1), shoal.Reply)
    assert_type(next(client.stream_generate("x")), shoal.Chunk)
    assert_type(client.stream_chat([]).reply().tokens[0].piece, bytes)
    assert_type(client.status().workers[0].name, str)
    assert_type(client.batches.list(), list[shoal.Batch])
    assert_type(next(client.batches.results("job")), dict[str, Any])
    client.chat([], temprature=0)  # type: ignore[call-arg]
    client.generate("x", tools=[])  # type: ignore[call-arg]
    client.generate("x", max_tokens="9")  # type: ignore[arg-type]
    client.batches.wait(1)  # type: ignore[arg-type]


async def with_asyncio(client: shoal.AsyncClient) -> None:
    assert_type(await client.generate([1, 2]), shoal.Reply)
    async with client.stream_chat([]) as stream:
        assert_type(await anext(stream), shoal.Chunk)
        assert_type(await stream.reply(), shoal.Reply)
