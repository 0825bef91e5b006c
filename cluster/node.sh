#!/usr/bin/env bash
# Starts Ray on this machine, with a token and with no dashboard, usage report or cloud look-up.
#   node.sh head|worker HEAD_HOST:PORT [OPTION OF `ray start`]...
set -euo pipefail
if [[ $# -lt 2 || ! $1 =~ ^(head|worker)$ || $2 != *:* ]]; then
  echo "Usage: node.sh head|worker HEAD_HOST:PORT [OPTION OF \`ray start\`]..." >&2
  exit 2
fi
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/environment.sh"

# A head asks cloud metadata addresses where it is, unless HOME holds this file. Caches stay where they are.
if [ "$1" = head ] && [ ! -f "$HOME/ray_bootstrap_config.yaml" ]; then
  export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}"
  HOME=$(mktemp -d)
  echo '{}' >"$HOME/ray_bootstrap_config.yaml"
fi
exec python "$(dirname "$0")/start_ray.py" "$@"
