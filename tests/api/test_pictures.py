"""Every model that can see, on real clusters: against transformers, and however it is split."""

import array
import concurrent.futures
import contextlib
import json
import math
import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from cluster import ONE_THREAD, PATIENCE, SHOAL, TWO_STAGES, Cluster, worker
from picture_parts import CHAT, GREEDY, VISION, ask, bits, noise, saved, user

MODELS = sorted(path.parent.name for path in VISION.glob("*/logits.bin"))
WIDE, TALL, TINY = ((VISION / f"{name}.png").read_bytes() for name in ("wide", "tall", "tiny"))
GOLDEN = user(
    "Compare ", WIDE, " with", TALL, "and also ", TINY, " What differs between these three?"
)
PICTURE_TOKEN, PAD_TOKEN = 258, 259


def read_golden(name):
    """The tokens, and the last position's first logits."""
    file = (VISION / name / "logits.bin").read_bytes()
    positions, columns = struct.unpack_from("<ii", file)
    return list(array.array("i", file[8 : 8 + 4 * positions])), array.array(
        "f", file[-4 * columns :]
    )


def chats():
    """They share pictures and beginnings, and do not all fit a small pool."""
    pictures = [saved(noise(40 + 37 * i, 200 - 31 * i, i)) for i in range(5)]
    return [[GOLDEN]] + [
        [user("word " * (i % 3) * 5, pictures[i % 5], "and", pictures[i // 3], f"Question {i}?")]
        for i in range(9)
    ]


def answers(cluster, at_once=1):
    with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda chat: ask(cluster, *chat, max_tokens=20)["choices"], chats()))


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_transformers_however_it_is_split(name, tmp_path):
    tokens, logits = read_golden(name)
    with Cluster(VISION / name, tmp_path, *ONE_THREAD) as alone:
        ours = alone.post("/tokenize", messages=[GOLDEN])["tokens"]
        assert [PICTURE_TOKEN if token == PAD_TOKEN else token for token in ours] == tokens
        reply = ask(alone, GOLDEN, top_logprobs=64)
        assert reply["usage"]["prompt_tokens"] == len(tokens)
        # The first tokens are the characters from "!" on.
        offsets = [
            one["logprob"] - logits[one["bytes"][0] - ord("!")]
            for one in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            if len(one["bytes"] or []) == 1 and 0 <= one["bytes"][0] - ord("!") < len(logits)
        ]
        assert len(offsets) >= 2
        assert max(offsets) - min(offsets) < 0.01 * (max(logits) - min(logits))
        expected = answers(alone)

    step = "71" if name.startswith("gemma") else "23"  # Gemma's pictures take a step whole.
    small = ("--step-tokens", step, "--context", "512", "--kv-tokens", "512")
    for flags in (TWO_STAGES, ("--tensor-parallel", "2", "--speculate", "ngram", *ONE_THREAD)):
        with Cluster(VISION / name, tmp_path, *small, *flags) as split:
            assert answers(split, at_once=10) == expected, flags


@pytest.mark.parametrize("name", ["qwen3vl-moe/model.gguf", "qwen35", "gemma4/model.gguf"])
def test_outlives_the_streaming_worker_that_has_the_tower(name, tmp_path):
    model = VISION / name
    request = GREEDY | {"messages": [GOLDEN], "max_tokens": 1200, "logprobs": True}
    flags = ("--stages", "2", "--min-workers", "3", "--image-tokens", "70", "--link", "grpc")
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(model, tmp_path, *flags, command="coordinator"))
        for letter in "abc":
            stack.enter_context(
                worker(cluster.grpc, "--name", letter, "--stream", "--cache-size", "0")
            )
        cluster.await_status(ready=True)
        expected = cluster.post(CHAT, **request)["choices"][0]["logprobs"]["content"]
        first = next(
            one for one in cluster.status()["workers"] if one["layers"] and not one["first_layer"]
        )

        events = stack.enter_context(cluster.begin(CHAT, request | {"stream": True}).makefile("rb"))
        tokens = []
        for line in events:
            if line.startswith(b"data: [DONE]"):
                break
            if line.startswith(b"data: "):
                before = len(tokens)
                tokens += (json.loads(line[6:])["choices"][0].get("logprobs") or {}).get(
                    "content", []
                )
                if before == 0 < len(tokens):
                    os.kill(first["pid"], signal.SIGKILL)
        assert tokens == expected
        assert "lost" in [one["state"] for one in cluster.status()["workers"]]
        assert cluster.post(CHAT, **request)["choices"][0]["logprobs"]["content"] == expected


def test_a_conversation_reads_a_picture_once_and_another_shares_nothing(tmp_path):
    def cached(*messages):
        return ask(cluster, *messages)["usage"]["prompt_tokens_details"]["cached_tokens"]

    picture = noise(80, 72)
    first = user(saved(picture), "What is in this picture? " * 2)
    with Cluster(VISION / "qwen3vl", tmp_path, *ONE_THREAD) as cluster:
        assert cached(first) == 0
        assert cached(first, {"role": "assistant", "content": "A cat."}, user("Sure?")) > 90 + 32
        picture.putpixel((79, 71), (1, 2, 3))
        assert cached(user(saved(picture), "What is in this picture? " * 2)) == 0


def test_no_vision_leaves_the_tower_out(tmp_path):
    model = VISION / "qwen25vl/model.gguf"
    with Cluster(model, tmp_path, *ONE_THREAD) as seeing:
        expected = bits(seeing, "Hello")
        weights = seeing.status()["workers"][0]["weights_bytes"]
    with Cluster(model, tmp_path, "--no-vision", *ONE_THREAD) as blind:
        assert bits(blind, "Hello") == expected
        assert blind.status()["workers"][0]["weights_bytes"] < weights
        status, reply = blind.request(CHAT, {"messages": [user(TINY)]})
        assert status == 400 and "takes only text" in reply["error"]["message"]


def test_gemma_4_gets_a_tools_pictures_after_its_result(tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}"
        "{{ '}<tool_response|>' if m.role == 'tool' }};{% endfor %}"
    )
    chat = [user(TINY, "Look."), user("Saved: ", TINY, "<tool_response|>") | {"role": "tool"}]
    flags = ("--chat-template", str(template), *ONE_THREAD)
    with Cluster(VISION / "gemma4", tmp_path, *flags) as cluster:
        text = cluster.rendered(messages=chat).replace("<pad>", "").replace("<|image><image|>", "@")
    assert text == "user:@Look.;tool:Saved: <tool_response|>}<tool_response|>@;"


def test_the_plan_counts_the_tower():
    def plan(*flags):
        words = [SHOAL, "plan", VISION / "qwen25vl", "--context", "2048", *flags]
        done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
        return done.stdout + done.stderr

    assert "gpu0 runs the vision tower" in plan("--gpu", "8G")
    assert "Predicted for a picture of 90 tokens" in plan("--cpu", "8G")
    assert "would fit with --no-vision" in plan("--gpu", "516M", "--image-tokens", "2000")


def with_wide_tower(name, folder, times):
    """The tower's new weights are zeros, which take as much memory as any."""
    shutil.copytree(VISION / name, folder)
    config = json.loads((folder / "config.json").read_text())
    width = config["vision_config"]["hidden_size"]
    config["vision_config"].update(hidden_size=width * times, num_heads=8)
    (folder / "config.json").write_text(json.dumps(config))
    file = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    tensors, data = json.loads(file[8:start]), bytearray()
    del tensors["__metadata__"]
    for key, tensor in tensors.items():
        values = file[start:][slice(*tensor["data_offsets"])]
        if "visual." in key:
            tensor["shape"] = [n if n % width else n * times for n in tensor["shape"]]
            values = bytes(2 * math.prod(tensor["shape"]))
        tensor["data_offsets"] = [len(data), len(data) + len(values)]
        data += values
    header = json.dumps(tensors).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    return folder


def test_a_worker_peaks_at_its_plan_with_the_largest_picture(tmp_path):
    program = 40 << 20  # See docs/memory.md.
    model = with_wide_tower("qwen35", tmp_path / "wide", 64)
    with Cluster(model, tmp_path, "--context", "2048", "--image-tokens", "1600") as cluster:
        reply = ask(cluster, user(saved(noise(2000, 2000))))
        [held] = cluster.status()["workers"]
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{held['pid']}/status").read_text())[1])
    assert reply["usage"]["prompt_tokens"] > 1600
    assert int(held["scratch_bytes"]) > 2 * program
    assert 0.9 * int(held["total_bytes"]) < peak * 1024 <= int(held["total_bytes"]) + program


def test_shards_and_replicas_see_the_same(tmp_path):
    model = VISION / "qwen3vl-moe"
    with Cluster(model, tmp_path, *ONE_THREAD) as alone:
        expected = answers(alone)
    for flag in ("--expert-shards", "--replicas"):
        with Cluster(model, tmp_path, flag, "2", *ONE_THREAD) as split:
            assert answers(split, at_once=5) == expected
