"""What the scripts that write golden/ share."""

import json
from pathlib import Path
from typing import Any

GOLDEN = Path(__file__).parent / "golden"


def digest(text: str) -> str:
    """32-bit FNV-1a, as Digest() in golden_files.h."""
    state = 0x811C9DC5
    for byte in text.encode():
        state = (state ^ byte) * 0x01000193 & 0xFFFFFFFF
    return f"{state:08x}"


def write_json(name: str, document: dict[str, Any]) -> None:
    """Writes a line for each entry of each member, so that differences stay readable."""

    def dump(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def member(value: Any) -> str:
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"{dump(k)}: {dump(v)}" for k, v in value.items()) + "\n}"
        if isinstance(value, list) and isinstance(value[0], list | dict):
            return "[\n" + ",\n".join(map(dump, value)) + "\n]"
        return dump(value)

    members = ",\n".join(f"{dump(key)}: {member(value)}" for key, value in document.items())
    (GOLDEN / name).write_text("{\n" + members + "\n}\n")
