#!/usr/bin/env bash
# job.sh in the background, where it outlives the terminal and the connection that started it.
#   submit.sh RUN CONFIG [KEY=VALUE]...
set -euo pipefail
if [ $# -lt 2 ]; then
  echo "Usage: submit.sh RUN CONFIG [KEY=VALUE]..." >&2
  exit 2
fi
log="${1%/}.log"
mkdir -p -- "$(dirname -- "$log")"

# Ignored before the fork, since a terminal may hang up before the job has left it.
trap '' HUP
setsid "$(dirname "$0")/job.sh" "$@" </dev/null >>"$log" 2>&1 &
echo "Process $! writes to $log. \`kill $!\` takes a checkpoint and stops it."
