"""Runs clang-tidy on the given sources, skipping those whose inputs passed before.

A source's inputs are its flags, the configuration, the tool, and every file that it includes.
"""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shoal" / "tidy"


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest(name: str) -> bytes:
    return hashlib.sha256((BUILD / name).read_bytes()).digest()


def inputs_by_source() -> dict[Path, list[str]]:
    """What each source read in any of the ways that it is compiled, as Ninja recorded it."""
    inputs: dict[Path, list[str]] = {}
    for record in output_of("ninja", "-C", str(BUILD), "-t", "deps").split("\n\n"):
        names = [line.strip() for line in record.splitlines() if line.startswith(" ")]
        # The other records are nvcc's.
        if names and "CMakeFiles/" in record.partition(":")[0]:
            inputs.setdefault((BUILD / names[0]).resolve(), []).extend(names)
    return inputs


def check(source: Path, settings: str, inputs: list[str]) -> bool:
    key = hashlib.sha256(settings.replace(str(ROOT), "").encode())
    for content in sorted({digest(name) for name in inputs}):
        key.update(content)
    stamp = PASSED / key.hexdigest()
    if stamp.exists():
        return True
    # GCC and nvcc have this built-in, and Clang does not.
    stand_in = "--extra-arg=-D__builtin_clear_padding(x)=(void)(x)"
    command = [TIDY, "--quiet", "-p", str(BUILD), stand_in, str(source)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    tool = output_of(TIDY, "--version").split("Host CPU")[0] + (ROOT / ".clang-tidy").read_text()
    database = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in database}
    inputs = inputs_by_source()
    sources = [Path(name).resolve() for name in sys.argv[1:]]
    if unbuilt := [str(s) for s in sources if s not in commands or s not in inputs]:
        print("Not built, so cannot be checked:", *unbuilt, sep="\n  ")
        return 1
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda s: check(s, tool + commands[s], inputs[s]), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
