"""Where the command line finds a model's tower, and pictures in a chat."""

import json
import shutil
import subprocess

import slow_hub
from cluster import ONE_THREAD, PATIENCE, SHOAL
from picture_parts import VISION
from stores import add_ollama_model
from terminal import Terminal

FOLDER = VISION / "qwen35"
TINY = str(VISION / "tiny.png")
FLAGS = (
    "--max-tokens=4",
    "--temperature=0",
    "--json",
    "--logprobs=1",
    "--image-tokens=70",
    *ONE_THREAD,
)


def seen(model):
    words = [SHOAL, "run", model, "--image", TINY, "--prompt=What?", *FLAGS]
    return json.loads(subprocess.check_output(words, timeout=PATIENCE))["tokens"]


def test_the_tower_comes_with_a_hub_model(tmp_path, monkeypatch):
    quantized = tmp_path / "quantized"
    quantized.mkdir()
    shutil.copy(FOLDER / "model.gguf", quantized / "m-Q4_K_M.gguf")
    shutil.copy(FOLDER / "mmproj.gguf", quantized / "mmproj-F16.gguf")
    (quantized / "mmproj-F32.gguf").write_text("It is not needed.")
    folder = shutil.copytree(FOLDER, tmp_path / "folder", ignore=shutil.ignore_patterns("*.gguf"))
    monkeypatch.delenv("HF_HUB_OFFLINE")
    for repo, local in ((quantized, FOLDER / "model.gguf"), (folder, FOLDER)):
        monkeypatch.setenv("HF_HOME", f"{repo}-cache")
        with slow_hub.serve(repo, "127.0.0.1", lambda _: None) as url:
            monkeypatch.setenv("HF_ENDPOINT", url)
            blind = [SHOAL, "run", slow_hub.MODEL, "--no-vision", "--prompt=Hi", "--max-tokens=1"]
            subprocess.run(blind, check=True, timeout=PATIENCE)
            assert not [*tmp_path.glob("*-cache/**/mmproj*")] or repo is folder
            assert seen(slow_hub.MODEL) == seen(local)
    assert [file.name for file in tmp_path.glob("*-cache/**/mmproj*")] == ["mmproj-F16.gguf"]


def test_each_model_of_a_repository_gets_its_own_tower(tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    repo.mkdir()
    models = {"Q4_K_M": FOLDER.parent / "qwen3vl", "Q8_0": FOLDER.parent / "qwen3vl-moe"}
    for quant, folder in models.items():
        shutil.copy(folder / "model.gguf", repo / f"{folder.name}-{quant}.gguf")
        shutil.copy(folder / "mmproj.gguf", repo / f"mmproj-{folder.name}-F16.gguf")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    with slow_hub.serve(repo, "127.0.0.1", lambda _: None) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        for quant, folder in models.items():
            assert seen(f"{slow_hub.MODEL}:{quant}") == seen(folder / "model.gguf")


def test_the_tower_comes_with_an_ollama_model(home):
    model, tower = ((FOLDER / name).read_bytes() for name in ("model.gguf", "mmproj.gguf"))
    add_ollama_model(home, "registry.ollama.ai/library/m/latest", model, projector=tower)
    assert seen("ollama:m") == seen(FOLDER / "model.gguf")


def test_a_chat_shows_each_picture_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def pictures(message):
        tty.type(message + "\r")
        reply = json.loads(tty.expect(r'(\{"request_id".*)\r\n')[1])
        tty.expect("> ")
        return [token["id"] for token in reply["prompt_tokens"]].count(256)

    with Terminal(SHOAL, "run", str(FOLDER), "--image", TINY, "--prompt-logprobs", *FLAGS) as tty:
        tty.expect("> ")
        assert [pictures("One"), pictures("Two")] == [1, 1]
        tty.type(f"/set image {TINY}\r")
        tty.expect("> ")
        assert [pictures("Three"), pictures("Four")] == [2, 2]

        # The same name may be another picture by now, and none is needed once it is sent.
        for _ in range(2):
            shot = shutil.copy(TINY, tmp_path / "shot.png")
            for command in ("/clear", "/set image ~/shot.png"):
                tty.type(command + "\r")
                tty.expect("> ")
            assert pictures("Five") == 1
            shot.unlink()
        for command in ("/set seed 1", "/unset seed"):
            tty.type(command + "\r")
            assert "shoal:" not in tty.expect(r"(?s).*?\n.*?> ")[0]
