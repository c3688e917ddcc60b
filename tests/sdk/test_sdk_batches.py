"""Batch jobs on a real cluster."""

import json
import os
import threading
from pathlib import Path
from typing import Any

import pytest
import shoal
from cluster import Cluster

ROWS = [
    {"custom_id": "chat\u2028ü", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4},
    {"custom_id": "text", "prompt": "A shoal is", "max_tokens": 4, "seed": 3},
    {"custom_id": "bad"},
]


def files(cluster: Cluster) -> set[str]:
    return {file.id for file in cluster.client.files.list()}


@pytest.mark.parametrize("source", ["generator", "file", "pipe"])
def test_a_job_from_start_to_end(
    client: Any, cluster: Cluster, tmp_path: Path, source: str
) -> None:
    before = files(cluster)
    # As PowerShell saves it, and with blank lines that make it several pieces.
    text = "\r\n" * 200_000 + "\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
    path = tmp_path / "Fragen für \udcff.jsonl"
    data = text.encode("utf-16")
    if source == "pipe":
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=(data,), daemon=True).start()
    else:
        path.write_bytes(data)
    job = client.batches.submit(iter(ROWS) if source == "generator" else path, metadata={"a": "ü"})
    seen: list[shoal.Batch] = []
    done = client.batches.wait(job.id, on_progress=seen.append)
    assert done == seen[-1] == client.batches.get(job.id) == client.batches.list()[0]
    assert (done.status, dict(done.metadata)) == ("completed", {"a": "ü"})
    assert (done.request_counts.completed, done.request_counts.failed) == (2, 1)

    results = list(client.batches.results(job.id))
    assert [row["custom_id"] for row in results] == [row["custom_id"] for row in ROWS]
    expected = client.generate("A shoal is", max_tokens=4, seed=3).text
    assert results[1]["response"]["body"]["choices"][0]["text"] == expected
    assert results[2]["error"]["code"] == "invalid_request"

    client.batches.delete(job.id)
    assert files(cluster) == before
    for call in (client.batches.get, client.batches.wait, client.batches.delete):
        with pytest.raises(shoal.NotFoundError, match=job.id):
            call(job.id)
    with pytest.raises(shoal.NotFoundError):
        next(client.batches.results(job.id))


def test_a_job_outlives_a_wait_and_can_be_cancelled(client: Any, cluster: Cluster) -> None:
    endless = {"custom_id": "a", "prompt": "x", "max_tokens": 60000, "ignore_eos": True}
    job = client.batches.submit([endless])
    with pytest.raises(shoal.DeadlineExceededError):
        client.batches.wait(job.id, timeout=0.1)
    with pytest.raises(shoal.FailedPreconditionError, match="cancel it first"):
        client.batches.delete(job.id)
    assert client.batches.cancel(job.id).status == "cancelled"
    assert client.batches.wait(job.id).status == "cancelled"
    client.batches.delete(job.id, keep_input=True)
    assert job.input_file_id in files(cluster)


def test_a_failed_submission_leaves_nothing(client: Any, cluster: Cluster, tmp_path: Path) -> None:
    before = files(cluster), client.batches.list()
    with pytest.raises(ZeroDivisionError):
        client.batches.submit({"custom_id": str(1 / n), "prompt": "x"} for n in (1, 0))
    with pytest.raises(shoal.InvalidRequestError, match=r"rows\[1\].*must be a dict"):
        client.batches.submit([ROWS[0], "{}"])
    with pytest.raises(FileNotFoundError):
        client.batches.submit(tmp_path / "missing.jsonl")
    with pytest.raises(shoal.InvalidRequestError, match="metadata"):
        client.batches.submit(ROWS, metadata={str(i): "x" * 1000 for i in range(100)})
    assert (files(cluster), client.batches.list()) == before
