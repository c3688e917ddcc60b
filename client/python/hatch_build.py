"""Generates `shoal.v1` from the repository's .proto files, and requires a protobuf that runs it."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).resolve().parent
PROTO = HERE.parent.parent / "proto"
SOURCE = HERE / "src"


def generate() -> None:
    # A source distribution has no .proto files: it holds what was generated from them.
    if files := sorted(PROTO.glob("shoal/v1/*.proto")):
        flags = [f"--proto_path={PROTO}", f"--python_out={SOURCE}", f"--pyi_out={SOURCE}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *files], check=True)


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        generate()
        messages = SOURCE / "shoal/v1/inference_pb2.py"
        if not messages.exists():
            raise RuntimeError(f"{PROTO} is missing: build from a whole checkout")
        generator = re.search(r"Protobuf Python Version: (\S+)", messages.read_text("utf-8"))
        if not generator:
            raise RuntimeError(f"{messages} does not name the version that generated it")
        metadata["dependencies"] = ["grpcio>=1.68.1", f"protobuf>={generator[1]}"]


if __name__ == "__main__":
    generate()
