"""Completion: the words that are offered, and Tab in real shells."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cluster import SHOAL
from stores import add_snapshot, gguf
from terminal import Terminal

SHELLS = {
    "bash": (["--norc"], "source <(shoal completion bash)"),
    "zsh": (["-f"], "bindkey -e; autoload compinit; compinit -u; source <(shoal completion zsh)"),
    "fish": (["--no-config"], "shoal completion fish | source"),
}


@pytest.fixture(autouse=True)
def models(home: Path) -> None:
    add_snapshot(home, "a/b", {"m-Q8_0.gguf": gguf(), "m-$(oops).gguf": gguf()})


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("p", ["plan", "pull"]),
        ("--v", ["--version"]),
        ("batch su", ["submit"]),
        ("batch submit --str", ["--strict"]),
        ("chat --top-", ["--top-k", "--top-p"]),
        ("serve --kv-type ", ["f16", "q8_0"]),
        ("serve --kv-type=q", ["--kv-type=q8_0"]),
        ("serve --context ", []),
        ("generate --schema ", []),
        ("run ", ["hf:a/b:Q8_0"]),
        ("run --context 9 --json h", ["hf:a/b:Q8_0"]),
        ("run model ", []),
        ("run model --draft ", ["hf:a/b:Q8_0"]),
        ("run --absent --- - ./", []),
    ],
)
def test_offers(line: str, offered: list[str]) -> None:
    printed = subprocess.check_output([SHOAL, "__complete", *line.split(" ")], text=True)
    assert printed.split() == offered


@pytest.mark.parametrize("shell", SHELLS)
def test_tab(shell: str, home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.setenv("PATH", f"{Path(SHOAL).parent}:{os.environ['PATH']}")
    (home / "local.gguf").touch()
    flags, setup = SHELLS[shell]
    with Terminal(shell, *flags, cwd=home) as tty:
        tty.type(setup + "; printf '<%s>' ready\r")
        tty.expect("<ready>")
        for typed, completed in [
            ("unq", "unquarantine"),
            ("serve --kv-ty", "serve --kv-type"),
            ("serve --kv-type=q", "serve --kv-type=q8_0"),
            ("run hf:a/b:", "run hf:a/b:Q8_0"),
            ("run loc", "run local.gguf"),
            ("run m --draft=loc", "run m --draft=local.gguf"),
        ]:
            # Ctrl-A goes to the line's start, so that it is printed and not run.
            tty.type(f"shoal {typed}\t END\x01printf '<%s>' \r")
            words = tty.expect(r"<shoal><(.*)><END>")[1]
            assert words.split("><") == completed.split()


def test_an_unknown_shell_is_refused() -> None:
    done = subprocess.run([SHOAL, "completion", "csh"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "bash, zsh, fish" in done.stderr
