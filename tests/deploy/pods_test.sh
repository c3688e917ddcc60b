#!/usr/bin/env bash
# Runs test_pods.py where it has hosts for its pods. Arguments go to pytest.
set -euo pipefail
here=$(dirname "$0")

# Nothing can be downloaded in the namespaces.
/usr/bin/python3 -B "$here/kube_tools.py"
"$here/../../scripts/pytest" --version >/dev/null
# shellcheck source=tests/support/hosts.sh
source "$here/../support/hosts.sh"
add_hosts {2..21}
"$here/../../scripts/pytest" "$here/test_pods.py" "$@"
