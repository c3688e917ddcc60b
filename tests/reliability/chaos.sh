#!/usr/bin/env bash
# Runs chaos.py on five hosts of its own. Usage: chaos.sh SHOAL MODEL [FLAGS]
set -euo pipefail

# shellcheck source=tests/support/hosts.sh
source "$(dirname "$0")/../support/hosts.sh"
add_hosts 2 3 4 5 6
python3 "$(dirname "$0")/chaos.py" "$@"
