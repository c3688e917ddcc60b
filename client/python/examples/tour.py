"""Streams a chat, asks two things at once, and runs a batch job: tour.py [HOST:PORT]"""

import asyncio
import sys

import shoal

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7400"
questions = ["Name a fish.", "What is a shoal?"]
chats = [[{"role": "user", "content": question}] for question in questions]

with shoal.Client(address, timeout=120) as client:
    print(f"{client.model_info().name} on {len(client.status().workers)} workers")

    with client.stream_chat(chats[0], max_tokens=32) as stream:
        for chunk in stream:
            print(chunk.text, end="", flush=True)
        print(f"\n[{stream.reply().usage.completion_tokens} tokens]")

    job = client.batches.submit(
        {"custom_id": f"q{i}", "messages": chat, "max_tokens": 32} for i, chat in enumerate(chats)
    )
    print("job", client.batches.wait(job.id).status)
    for row in client.batches.results(job.id):
        print(row["custom_id"], row["error"] or row["response"]["body"]["choices"][0]["message"])
    client.batches.delete(job.id)


async def ask_at_once() -> None:
    async with shoal.AsyncClient(address, timeout=120) as client:
        replies = await asyncio.gather(*(client.chat(chat, max_tokens=32) for chat in chats))
    for question, reply in zip(questions, replies, strict=True):
        print(question, repr(reply.text))


asyncio.run(ask_at_once())
