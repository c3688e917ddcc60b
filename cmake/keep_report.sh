#!/bin/sh
# Runs nvcc's command, keeps what it says in the file $1, and shows all but ptxas's statistics.
report=$1
shift
"$@" 2>"$report"
status=$?
grep -v -e '^ptxas info' -e 'bytes stack frame' "$report" >&2
exit $status
