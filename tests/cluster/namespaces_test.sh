#!/usr/bin/env bash
# Three workers, each in a network namespace of its own, serve a MoE model as one worker does.
# Usage: namespaces_test.sh SHOAL MODEL
set -euo pipefail

# shellcheck source=tests/support/hosts.sh
source "$(dirname "$0")/../support/hosts.sh"
shoal=$1
model=$2
add_hosts 2 3 4

request=(--raw --prompt "across three hosts" --seed 1 --max-tokens 24 --ignore-eos --logprobs 2 --json)
bits() { python3 -c 'import json, sys; t = json.load(sys.stdin)["tokens"]; assert len(t) == 24; print(t)'; }
expected=$("$shoal" run "$model" "${request[@]}" | bits)

# Starts a worker on each host, then a coordinator with these flags.
check() {
  local pids=()
  for host in 2 3 4; do
    ip netns exec "host$host" "$shoal" worker --join 10.77.0.1:7400 --threads 1 &
    pids+=($!)
  done
  "$shoal" coordinator "$model" "$@" --grpc 0.0.0.0:7400 &
  pids+=($!)
  for _ in {1..600}; do
    "$shoal" status >/dev/null 2>&1 && break
    sleep 0.1
  done
  actual=$("$shoal" generate "${request[@]}" | bits)
  [[ $actual == "$expected" ]]
  "$shoal" status --json | python3 -c '
import json, sys
workers = json.load(sys.stdin)["workers"]
assert [w["state"] for w in workers] == ["serving"] * 3, workers
assert len({w["address"].rsplit(":", 1)[0] for w in workers}) == 3, workers
assert [link["kind"] for w in workers for link in w["links"]] == ["grpc"] * 2, workers'
  kill "${pids[@]}"
  wait "${pids[@]}"
}

check --expert-shards 3
check --stages 3
