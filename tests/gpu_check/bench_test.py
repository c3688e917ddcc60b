"""bench_test.py GPU_BENCH [CUBLAS]: runs the benchmark at tiny shapes, and checks its report."""

import json
import subprocess
import sys
import tempfile
from math import isclose
from pathlib import Path


def main(program: str, cublas: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "bench.json")
        flags = ["--cublas", cublas, "--only", "prefill"] if cublas else ["--cublas", "absent.so"]
        table = subprocess.check_output([program, "--tiny", "--json", file, *flags], text=True)
        report = json.loads(file.read_text())
    print(table)
    assert table.startswith("Emulated GPU, sm_86") and report["card"] == "Emulated GPU"
    assert ("cuBLAS is absent" in table) == ("cublas_error" in report) == (cublas is None)

    bandwidth = max(report["copy_bytes_per_second"], report["read_bytes_per_second"])
    for case in report["cases"]:
        name = case["name"]
        assert name in table and case["seconds"] > 0, case
        if name.startswith("decode"):
            assert isclose(case["share"] * bandwidth * case["seconds"], case["bytes"]), case
        if cublas and "GQA" not in name and "MLA" not in name:
            assert isclose(case["speed_over_cublas"] * case["seconds"], case["cublas_seconds"])

    work = {
        case["name"]: (case.get("bytes"), case.get("multiply_adds")) for case in report["cases"]
    }
    assert work["prefill Q4_K 16x256 t33"] == (16 * 144, 33 * 16 * 256)
    assert work["prefill experts Q8_0 2 of 256x256 t10"] == (2 * 3 * 256 * 272, 10 * 3 * 256 * 256)
    if not cublas:
        assert work["decode MLA F16 h4 t1 of 2x32"] == (2 * 32 * 576 * 2, 2 * 32 * 4 * (576 + 512))


if __name__ == "__main__":
    main(*sys.argv[1:])
