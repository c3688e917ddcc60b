"""Runs lm-eval and guidellm, unmodified, against a trained model. CI does not run this.

    pip install "lm-eval[api,hf]" guidellm openai
    python tests/api/outside_tools/compare.py MODEL_FOLDER OUTPUT_FOLDER [lm-eval] [guidellm]

lm-eval must score through `local-completions` as it does through transformers, and every request of
guidellm's must succeed. MODEL_FOLDER is a Hugging Face folder. Nothing is downloaded.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from cluster import TWO_STAGES, Cluster  # noqa: E402

TASKS = ("facts_choice", "facts_generation")
# KV is f16 here and f32 in transformers.
LOGLIKELIHOOD_TOLERANCE = 0.02
LOAD_REQUESTS = 16
LOAD_TOKENS = 16


def run(tool: str, output: Path, *arguments: str) -> None:
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
    environment = {**os.environ, **offline, "HF_DATASETS_CACHE": str(output / "datasets")}
    command = [Path(sys.executable).with_name(tool), *arguments]
    subprocess.run(command, cwd=HERE, env=environment, check=True)


def evaluate(output: Path, back_end: str, settings: str) -> tuple[Any, list[Any], list[str]]:
    """The scores, each choice's loglikelihood and whether it is greedy, and each generation."""
    folder = output / back_end
    run("lm_eval", output, f"--model={back_end}", f"--model_args={settings}", "--device=cpu",
        f"--tasks={','.join(TASKS)}", f"--include_path={HERE}", "--batch_size=8", "--log_samples",
        f"--output_path={folder}")  # fmt: skip

    def answers(task: str) -> list[Any]:
        lines = max(folder.rglob(f"samples_{task}_*")).read_text().splitlines()
        samples = sorted(map(json.loads, lines), key=lambda sample: sample["doc_id"])
        return [answer for sample in samples for answer in sample["filtered_resps"]]

    scores = json.loads(max(folder.rglob("results_*")).read_text())["results"]
    return scores, answers(TASKS[0]), answers(TASKS[1])


def compare_scores(cluster: Cluster, model: Path, output: Path) -> None:
    url = f"http://{cluster.http}/v1/completions"
    ours = evaluate(output, "local-completions", f"model={model},base_url={url}")
    theirs = evaluate(output, "hf", f"pretrained={model},dtype=float32")
    pairs = list(zip(ours[1], theirs[1], strict=True))
    gap = max(abs(float(a[0]) - float(b[0])) for a, b in pairs)
    same = sum(a == b for a, b in zip(ours[2], theirs[2], strict=True))
    print(f"{len(pairs)} loglikelihoods differ by at most {gap:.4f}")
    print(f"{same} of {len(ours[2])} generations are equal")
    assert ours[0] == theirs[0], (ours[0], theirs[0])
    assert gap < LOGLIKELIHOOD_TOLERANCE and all(a[1] == b[1] for a, b in pairs)
    assert same == len(ours[2])


def apply_load(cluster: Cluster, model: Path, output: Path) -> None:
    report = output / "guidellm.json"
    run("guidellm", output, "run", f"--backend=kind=openai_http,target=http://{cluster.http}",
        "--profile=kind=concurrent,streams=4",
        f"--constraint=kind=max_requests,count={LOAD_REQUESTS}",
        f"--data=kind=synthetic_text,prompt_tokens=32,output_tokens={LOAD_TOKENS}",
        f"--tokenizer=kind=huggingface_auto,model={model}",
        f"--output=kind=json,path={report}")  # fmt: skip
    metrics = json.loads(report.read_text())["benchmarks"][0]["metrics"]
    totals, tokens = metrics["request_totals"], metrics["output_token_count"]["successful"]
    print("guidellm's requests:", totals)
    assert totals["successful"] == totals["total"] == LOAD_REQUESTS
    assert tokens["min"] == tokens["max"] == LOAD_TOKENS


def main() -> None:
    model, output = (Path(argument).absolute() for argument in sys.argv[1:3])
    checks = {"lm-eval": compare_scores, "guidellm": apply_load}
    with Cluster(model, output, *TWO_STAGES, "--context", "2048") as cluster:
        for name in sys.argv[3:] or checks:
            checks[name](cluster, model, output)


if __name__ == "__main__":
    main()
