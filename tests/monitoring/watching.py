"""A cluster of separate workers, its metrics, and a real Prometheus."""

import http.client
import json
import re
import shutil
import subprocess
import urllib.parse
from collections import namedtuple
from contextlib import ExitStack

import pytest
from cluster import PATIENCE, ROOT, Cluster, eventually, worker

CHART_FILES = ROOT / "deploy/helm/shoal/files"

Sample = namedtuple("Sample", "name labels value")


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def promtool(*arguments, text=None):
    done = subprocess.run(
        [program("promtool"), *arguments], input=text, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr


def parse_labels(text):
    # The format's three escapes are also JSON's.
    pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', text)
    return {key: json.loads(value, strict=False) for key, value in pairs}


class Scrape:
    def __init__(self, text):
        self.text = text
        self.families = set(re.findall(r"^# TYPE (\w+)", text, re.M))
        self.samples = [
            Sample(name, parse_labels(labels), float(value))
            for name, labels, value in re.findall(r"^(\w+)(.*) (\S+)$", text, re.M)
        ]

    def select(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.select(name, **labels))

    def series(self):
        return {(s.name, *sorted(s.labels.items())): s.value for s in self.samples}


class Fleet(Cluster):
    """A coordinator, and the workers that `join` starts."""

    def __init__(self, model, folder, *flags):
        self._workers = {}
        self._cleanup = ExitStack()
        super().__init__(model, folder, *flags, command="coordinator")

    def join(self, name, *flags):
        self._workers[name] = self._cleanup.enter_context(worker(self.grpc, "--name", name, *flags))

    def kill(self, name):
        self._workers[name].kill()
        self._workers[name].wait()

    def stop(self):
        self._cleanup.close()
        return super().stop()

    def scrape(self):
        status, text = self.request("/metrics")
        assert status == 200, text
        return Scrape(text)

    def scrape_when(self, condition):
        return eventually(lambda: condition(scrape := self.scrape()) and scrape)

    def complete(self, prompt, tokens):
        self.post("/v1/completions", prompt=prompt, max_tokens=tokens, ignore_eos=True)


class Prometheus:
    """Scrapes `target` as the job "shoal" twice a second, and evaluates the alerts."""

    def __init__(self, target, folder):
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(CHART_FILES / "rules.yaml")],
            "scrape_configs": [{"job_name": "shoal", "static_configs": [{"targets": [target]}]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self._log = folder / "prometheus.log"
        command = [
            program("prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            "--web.listen-address=127.0.0.1:0",
        ]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self._process.kill()
        self._process.wait()

    def _address(self):
        log = self._log.read_text()
        assert self._process.poll() is None, log
        match = re.search(r'"Listening on".* address=(\S+)', log)
        return match and "Server is ready" in log and match[1]

    def get(self, path, **parameters):
        connection = http.client.HTTPConnection(eventually(self._address), timeout=PATIENCE)
        try:
            connection.request("GET", f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
            answer = json.load(connection.getresponse())
        finally:
            connection.close()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def query(self, expression):
        """The labels of each result that is a number."""
        results = self.get("query", query=expression)["result"]
        return [r["metric"] for r in results if r["value"][1] not in ("NaN", "+Inf", "-Inf")]
