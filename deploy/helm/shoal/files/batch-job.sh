#!/bin/sh
# Runs the requests in the file $1, and writes the results to $2.
set -eu
input=$1
output=$2

# A coordinator that is downloading its model takes no jobs yet.
tries=0
until shoal batch list >/dev/null; do
  tries=$((tries + 1))
  [ "$tries" -lt 1800 ] || exit 1
  sleep 2
done

# The job outlives this pod, so another try takes it up again.
digest=$(sha256sum <"$input")
note=$output.$(echo "$digest" | cut -c1-12).job
[ -s "$note" ] || shoal batch submit "$input" >"$note"
shoal batch results "$(cat "$note")" --wait >"$output.part"
mv "$output.part" "$output"
