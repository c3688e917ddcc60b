"""What the tests of batch jobs share."""

import json
import subprocess
from collections.abc import Iterable
from typing import Any

from cluster import PATIENCE, SHOAL, Cluster, eventually
from openai.types import Batch, BatchRequestCounts

ENDS = ("completed", "failed", "cancelled")


def jsonl(rows: Iterable[object]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def prompts(count: int, max_tokens: int = 4, **fields: object) -> bytes:
    """Rows that sample without a seed, with prefixes that the cache may or may not have."""
    return jsonl(
        {
            "custom_id": f"row-{i}",
            "prompt": f"a prefix that many of these rows have in common {i % 100}",
            "max_tokens": max_tokens,
            "ignore_eos": True,
            **fields,
        }
        for i in range(count)
    )


def parse(text: str) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def submit(cluster: Cluster, contents: bytes, **options: Any) -> Batch:
    file = cluster.client.files.create(file=("input.jsonl", contents), purpose="batch")
    return cluster.client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h", **options
    )


def counts(cluster: Cluster, job: str) -> BatchRequestCounts:
    found = cluster.client.batches.retrieve(job).request_counts
    assert found
    return found


def wait(cluster: Cluster, job: str) -> Batch:
    eventually(lambda: cluster.client.batches.retrieve(job).status in ENDS)
    return cluster.client.batches.retrieve(job)


def pause(cluster: Cluster, job: str, code: str) -> str:
    """Waits for the job to be paused for this cause, and gives the message."""

    def message() -> str | None:
        errors = cluster.client.batches.retrieve(job).errors
        causes = errors.data if errors and errors.data else []
        return next((cause.message for cause in causes if cause.code == code), None)

    return eventually(message)


def results(cluster: Cluster, job: str) -> str:
    """Without the job's creation time, which is all that may differ between two jobs."""
    created = cluster.client.batches.retrieve(job).created_at
    return cluster.shoal("batch", "results", job).stdout.replace(f'"created":{created},', "")


def output_of(cluster: Cluster, contents: bytes) -> str:
    return results(cluster, wait(cluster, submit(cluster, contents).id).id)


def command(server: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """`shoal batch`, which may fail."""
    words = [SHOAL, "batch", *arguments, "--server", server]
    return subprocess.run(
        words, input=stdin, capture_output=True, encoding="utf-8", timeout=PATIENCE
    )
