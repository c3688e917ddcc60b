"""Rewrites the expected results in golden/jinja_cases.json and golden/chats.json with jinja2.

To add a case, add its template or chat to the file and run this. Needs transformers.

    make_template_goldens.py FOLDER_OF_CHAT_TEMPLATES
"""

import datetime
import json
import sys
from pathlib import Path
from typing import Any

import jinja2
from golden_files import GOLDEN, digest, write_json
from transformers.utils.chat_template_utils import _compile_jinja_template

NOW = datetime.datetime(2025, 3, 9, 14, 5, 7)


def render(source: str, variables: dict[str, Any]) -> str | None:
    """What transformers renders, or None for an error; but lists and dicts may be changed."""
    try:
        template = _compile_jinja_template(source)
        # Kimi-K2's template appends to a list, which the immutable sandbox alone refuses.
        sandbox = template.environment
        sandbox.is_safe_attribute = super(
            jinja2.sandbox.ImmutableSandboxedEnvironment, sandbox
        ).is_safe_attribute
        return template.render(json.loads(json.dumps(variables)), strftime_now=NOW.strftime)
    except (jinja2.TemplateError, ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        return None


def chat_variables(chat: dict[str, Any]) -> dict[str, Any]:
    messages = json.loads(json.dumps(chat["messages"]))
    for message in messages:
        if "reasoning_content" in message:
            message["thinking"] = message["reasoning_content"]
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return {
        "messages": messages,
        "tools": chat.get("tools"),
        "documents": None,
        "add_generation_prompt": chat.get("add_generation_prompt", True),
        "bos_token": "<s>",
        "eos_token": "</s>",
        **chat.get("kwargs", {}),
    }


def main() -> None:
    language = json.loads((GOLDEN / "jinja_cases.json").read_text())
    language["cases"] = [
        [source, render(source, language["variables"])] for source, *_ in language["cases"]
    ]
    write_json("jinja_cases.json", language)

    chats = json.loads((GOLDEN / "chats.json").read_text())
    chats["digests"] = {}
    for path in sorted(Path(sys.argv[1]).glob("*.jinja")):
        texts = [render(path.read_text(), chat_variables(chat)) for chat in chats["chats"]]
        chats["digests"][path.name] = [None if t is None else digest(t) for t in texts]
    write_json("chats.json", chats)


if __name__ == "__main__":
    main()
