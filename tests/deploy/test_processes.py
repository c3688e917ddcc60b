"""What an orchestrator needs of a process: flags from variables, JSON logs, and probes."""

import contextlib
import fcntl
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
import slow_hub
from cluster import PATIENCE, SHOAL, Cluster, eventually
from control_plane import free_ports
from kubelet import SERVICE_LINKS

TWO_NODES = {"HWLOC_SYNTHETIC": "node:2 pu:1"}
needs_two_cpus = pytest.mark.skipif(
    not {0, 1} <= os.sched_getaffinity(0), reason="CPUs 0 and 1 play two nodes"
)


def shoal(*words, **variables):
    return subprocess.run(
        [SHOAL, *words],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def addresses(count):
    return [f"127.0.0.1:{port}" for port in free_ports(count)]


def get(address, path):
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    with contextlib.closing(connection), contextlib.suppress(ConnectionError):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode().strip()
    return None


def await_answer(address, path, status, text):
    eventually(lambda: get(address, path) == (status, text))


@pytest.fixture
def start(tmp_path):
    """Starts `shoal`. The process's `log` is a path."""
    started = []

    def start(*words, **variables):
        log = tmp_path / f"{len(started)}.log"
        variables = os.environ | {"HOME": str(tmp_path), "XDG_STATE_HOME": ""} | variables
        with log.open("w") as output:
            process = subprocess.Popen([SHOAL, *words], env=variables, stdout=output, stderr=output)
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        print(process.log.read_text(errors="replace"))


def records_of(process):
    records = [json.loads(line) for line in process.log.read_text("ascii").splitlines()]
    assert all(list(record) == ["time", "level", "process", "message"] for record in records)
    return records


def test_variables_configure_serve_and_stay_out_of_its_workers(start, model):
    grpc, web = addresses(2)
    server = start(
        "serve",
        "--context=128",
        **SERVICE_LINKS,
        SHOAL_MODEL=str(model),
        SHOAL_GRPC=grpc,
        SHOAL_HTTP=web,
        SHOAL_STAGES="2",
        SHOAL_THREADS="1",
        SHOAL_CONTEXT="not read, since the flag is given",
        SHOAL_KV_TYPE="",
        SHOAL_LOG_FORMAT="json",
        # These are a worker's, and any of them would stop these workers.
        SHOAL_PROBES=web,
        SHOAL_MEMORY="1K",
        SHOAL_TLS="true",
    )
    await_answer(web, "/readyz", 200, "ok")
    status = json.loads(shoal("status", "--json", SHOAL_SERVER=grpc, **SERVICE_LINKS).stdout)
    assert [worker["state"] for worker in status["workers"]] == ["serving"] * 2
    assert "context 128 " in shoal("status", SHOAL_SERVER=grpc).stdout
    server.terminate()
    assert server.wait(PATIENCE) == 0
    assert {record["process"] for record in records_of(server)} == {"coordinator", "cpu0", "cpu1"}


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("SHOAL_JOIN", "tcp://10.96.0.9:7400", "is not an address"),
        ("SHOAL_THREADS", "many", "is not a whole number"),
        ("SHOAL_STREAM", "maybe", "is not true or false"),
        ("SHOAL_LOG_FORMAT", "xml", "is not json|text"),
        ("SHOAL_TLS_CERT", "", "the file's name is empty"),
    ],
)
def test_a_wrong_variable_is_named(name, value, complaint):
    # Were the variable accepted, this name would stop the worker before it dials.
    done = shoal("worker", "--name", b"\xff", **{name: value})
    assert done.returncode == 2
    assert done.stderr.startswith(f"shoal: {name}: ") and complaint in done.stderr


def test_no_service_can_inject_a_flags_variable():
    flags = set()
    for command in ("serve", "coordinator", "worker", "status"):
        flags.update(re.findall(r"^  --([a-z-]+)", shoal(command, "--help").stdout, re.M))
    assert {"join", "grpc", "server"} <= flags
    assert [flag for flag in flags if re.search(r"(^|-)(port|service-host)($|-)", flag)] == []


def test_text_stays_text_in_a_json_log(start, model):
    name = 'a"}\n{"level":"error\\ \x1b[2J \u2028 é %s'
    grpc, web = addresses(2)
    coordinator = start("coordinator", model, "--grpc", grpc, "--http", web, "--log-format=json")
    worker = start("worker", "--join", grpc, "--name", name, "--log-format=json")
    await_answer(web, "/readyz", 200, "ok")
    for process in (worker, coordinator):
        process.terminate()
        assert process.wait(PATIENCE) == 0
    assert {record["process"] for record in records_of(worker)} == {name}
    assert any(f"worker {name} joined" in record["message"] for record in records_of(coordinator))


def test_a_failure_is_a_json_record_too(start):
    process = start(
        "coordinator",
        b'/no/"\xff\n',
        "--grpc=127.0.0.1:0",
        "--http=127.0.0.1:0",
        SHOAL_LOG_FORMAT="json",
    )
    assert process.wait(PATIENCE) == 1
    (record,) = records_of(process)
    assert record["level"] == "error" and '/no/"\ufffd\n' in record["message"]


def test_a_worker_is_live_throughout_and_not_ready_while_it_loads(start, model, tmp_path):
    grpc, web, probes = addresses(3)
    # Its load waits for this lock.
    ledger = (tmp_path / "shoal.ledger").open("w")
    fcntl.flock(ledger, fcntl.LOCK_EX)
    flags = ["--join", grpc, "--threads=1"]
    start("worker", *flags, "--probes", probes, "--stream", "--cache-dir", tmp_path)

    def await_unready(why):
        await_answer(probes, "/readyz", 503, why)
        assert get(probes, "/livez") == (200, "ok")

    await_unready("waiting for the coordinator")
    coordinator = start("coordinator", model, "--grpc", grpc, "--http", web, "--stages=2")
    # A rolling update must get past the first worker, although one is too few for a plan.
    await_answer(probes, "/readyz", 200, "ok")
    assert get(web, "/readyz")[0] == 503
    start("worker", *flags)
    await_unready("loading")
    assert get(web, "/livez") == (200, "ok")
    assert get(web, "/readyz")[0] == 503
    ledger.close()
    await_answer(probes, "/readyz", 200, "ok")
    await_answer(web, "/readyz", 200, "ok")
    assert get(probes, "/metrics")[0] == 404
    assert (
        f"--probes: cannot listen on {probes}" in shoal("worker", *flags, "--probes", probes).stderr
    )
    coordinator.terminate()
    await_unready("waiting for the coordinator")


@needs_two_cpus
def test_a_supervisor_answers_for_all_its_workers(start, model, tmp_path):
    (probes,) = addresses(1)
    with Cluster(model, tmp_path / "c", "--min-workers=2", command="coordinator") as cluster:
        flags = ["--join", cluster.grpc, "--name=w", "--memory=2G", "--cpu-memory=1G"]
        parent = start("worker", *flags, SHOAL_PROBES=probes, **TWO_NODES)
        await_answer(probes, "/readyz", 200, "ok")
        workers = {worker["name"]: worker for worker in cluster.status()["workers"]}
        assert [int(worker["memory_bytes"]) for worker in workers.values()] == [1 << 30] * 2
        pid = int(workers["w-cpu1"]["pid"])
        assert b"SHOAL_PROBES" not in Path(f"/proc/{pid}/environ").read_bytes()
        os.kill(pid, signal.SIGSTOP)
        await_answer(probes, "/livez", 503, "w-cpu1: silent")
        assert get(probes, "/readyz")[0] == 503
        os.kill(pid, signal.SIGCONT)
        await_answer(probes, "/readyz", 200, "ok")
        assert get(probes, "/livez") == (200, "ok")
        parent.terminate()
        assert parent.wait(PATIENCE) == 0


def test_a_served_worker_that_was_given_up_joins_again(model, tmp_path):
    with Cluster(model, tmp_path / "c", "--device=cpu") as cluster:
        ask = {"prompt": "a", "max_tokens": 8, "seed": 1}
        before = cluster.post("/v1/completions", **ask)["choices"]
        pid = int(cluster.status()["workers"][0]["pid"])
        os.kill(pid, signal.SIGSTOP)
        try:
            eventually(lambda: not cluster.status()["ready"])
        finally:
            os.kill(pid, signal.SIGCONT)
        assert cluster.post("/v1/completions", **ask)["choices"] == before
        assert int(cluster.status()["workers"][0]["pid"]) == pid


@pytest.fixture
def hub(model):
    """Its URL, and an event that lets it send the end of the weights."""
    release = threading.Event()
    with slow_hub.serve(model, "127.0.0.1", lambda sent: sent < 1 or release.wait(PATIENCE)) as url:
        yield url, release
        release.set()


@pytest.mark.parametrize("command", ["coordinator", "worker"])
def test_it_is_live_during_a_download(start, hub, tmp_path, command):
    grpc, web = addresses(2)
    url, release = hub
    process = start(
        command,
        HF_ENDPOINT=url,
        HF_HUB_CACHE=str(tmp_path / "hub"),
        HF_HUB_OFFLINE="",
        HF_TOKEN="none",
        no_proxy="127.0.0.1",
        SHOAL_MODEL=slow_hub.MODEL,
        SHOAL_LOG_FORMAT="json",
        **dict(SHOAL_GRPC=grpc, SHOAL_HTTP=web, SHOAL_JOIN=grpc, SHOAL_PROBES=web),
    )
    eventually(lambda: "model.safetensors: " in process.log.read_text())
    assert get(web, "/readyz") == (503, "fetching the model")
    assert get(web, "/livez") == (200, "ok")
    release.set()
    if command == "coordinator":
        # The port changes hands last, so the probes go on while the rest of the server starts.
        while get(web, "/readyz") == (503, "fetching the model"):
            pass
        host, port = grpc.split(":")
        socket.create_connection((host, int(port))).close()
    eventually(lambda: "waiting for" in (get(web, "/readyz") or (0, ""))[1])
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert "% of " in records_of(process)[0]["message"]
