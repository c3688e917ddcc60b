#!/usr/bin/env bash
# A worker that advertises an address that only it can reach is refused, and the other serves.
# Usage: unreachable_test.sh SHOAL MODEL
set -euo pipefail

# shellcheck source=tests/support/hosts.sh
source "$(dirname "$0")/../support/hosts.sh"
shoal=$1
add_hosts 2 3

"$shoal" coordinator "$2" --grpc 0.0.0.0:7400 --stages 2 &
worker=("$shoal" worker --join 10.77.0.1:7400 --threads 1)
ip netns exec host2 "${worker[@]}" --name a &
if refusal=$(timeout 100 ip netns exec host3 "${worker[@]}" --name b --advertise 127.0.0.1:7411 2>&1); then
  exit 1
fi
echo "$refusal" >&2
[[ $refusal == *"a cannot link from 10.77.0.2:"*" to b at 127.0.0.1:7411"*"--advertise"* ]]
"$shoal" generate --raw --prompt "still here" --max-tokens 4 >/dev/null
