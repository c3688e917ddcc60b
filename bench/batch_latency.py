#!/usr/bin/env python3
"""Measures how long an interactive request's first token takes, idle and under a large batch job.

It needs an idle cluster, and fails if the 95th percentile is over twice the idle median plus one
step. A step is a full one: what a prompt of --step-tokens takes on the idle cluster.
"""

import argparse
import http.client
import json
import random
import statistics
import sys
import time
from typing import Any

ROWS = 5000


class Api:
    def __init__(self, address: str) -> None:
        self._address = address
        # Another run's prompts would be in the prefix cache.
        self._random = random.Random()

    def call(
        self, method: str, path: str, body: object = None, kind: str = "application/json"
    ) -> Any:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection(self._address, timeout=600)
        connection.request(method, path, data, {"Content-Type": kind})
        response = connection.getresponse()
        reply = json.load(response)
        connection.close()
        if response.status != 200:
            sys.exit(f"{path}: {reply['error']['message']}")
        return reply

    def random_body(self, prompt: int, reply: int) -> dict[str, object]:
        tokens = [self._random.randrange(256) for _ in range(prompt)]
        return {"prompt": tokens, "max_tokens": reply, "ignore_eos": True}

    def first_token_seconds(self, prompt: int) -> float:
        body = self.random_body(prompt, 1)
        start = time.perf_counter()
        self.call("POST", "/v1/completions", body)
        return time.perf_counter() - start

    def submit(self, prompt: int, reply: int) -> Any:
        rows = (self.random_body(prompt, reply) | {"custom_id": str(i)} for i in range(ROWS))
        part = '--=\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
        form = part.format("purpose", "batch") + part.format(
            "file", "\n".join(map(json.dumps, rows))
        )
        kind = 'multipart/form-data; boundary="="'
        file = self.call("POST", "/v1/files", (form + "--=--").encode(), kind)
        return self.call("POST", "/v1/batches", {"input_file_id": file["id"]})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--http", default="127.0.0.1:7480", help="the cluster's HTTP address")
    parser.add_argument("--step-tokens", type=int, default=512, help="as `shoal plan` gives it")
    parser.add_argument("--prompt", type=int, default=32, help="tokens in an interactive prompt")
    parser.add_argument("--row-prompt", type=int, default=128, help="tokens in a row's prompt")
    parser.add_argument("--row-reply", type=int, default=32, help="tokens in a row's reply")
    parser.add_argument("--runs", type=int, default=20, help="interactive requests of each kind")
    flags = parser.parse_args()
    api = Api(flags.http)

    api.first_token_seconds(flags.step_tokens)
    idle = statistics.median(api.first_token_seconds(flags.prompt) for _ in range(flags.runs))
    step = statistics.median(api.first_token_seconds(flags.step_tokens) for _ in range(3))

    job = api.submit(flags.row_prompt, flags.row_reply)
    path = f"/v1/batches/{job['id']}"
    try:
        # Once a row has finished, there are rows in prefill, in decode and in the queue.
        while not sum(api.call("GET", path)["request_counts"][k] for k in ("completed", "failed")):
            time.sleep(0.05)
        loaded = []
        for _ in range(flags.runs):
            time.sleep(random.uniform(step, 2 * step))  # To arrive at any point of a step.
            loaded.append(api.first_token_seconds(flags.prompt))
    finally:
        job = api.call("GET", path)
        if job["status"] != "completed":
            api.call("POST", path + "/cancel")
        api.call("DELETE", path)
        api.call("DELETE", f"/v1/files/{job['input_file_id']}")
    if job["status"] != "in_progress" or job["request_counts"]["failed"]:
        sys.exit(f"the job did not keep the cluster busy: {job['request_counts']}")

    bound = 2 * idle + step
    high = statistics.quantiles(loaded, n=20, method="inclusive")[-1]
    for label, seconds in [
        (f"first token of {flags.prompt}, idle (median)", idle),
        (f"one step of {flags.step_tokens} tokens (median)", step),
        ("first token under the job (median)", statistics.median(loaded)),
        ("first token under the job (95th percentile)", high),
        ("first token under the job (slowest)", max(loaded)),
        ("bound: 2 x idle + step", bound),
    ]:
        print(f"{label:45} {1000 * seconds:9.1f} ms")
    print("within the bound" if high <= bound else "OVER the bound")
    return int(high > bound)


if __name__ == "__main__":
    sys.exit(main())
