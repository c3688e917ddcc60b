import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/api"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Four layers of width 256, in which a token uses 4 of 16 experts."""
    path = tmp_path_factory.mktemp("model") / "moe.gguf"
    writer = os.environ.get("WRITE_MOE_MODEL", ROOT / "build/tests/monitoring/write_moe_model")
    subprocess.run([writer, path], check=True)
    return path
