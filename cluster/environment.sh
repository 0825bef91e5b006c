# shellcheck shell=bash
# What every process of a cluster needs before Ray is imported. The other scripts source this file.

export RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
export RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
# Despite its name, this is what keeps Ray from finding its address by the route to a public DNS server.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0

if [ -z "${RAY_AUTH_TOKEN:-}" ]; then
  export RAY_AUTH_TOKEN_PATH="${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}"
  if [ ! -s "$RAY_AUTH_TOKEN_PATH" ]; then
    echo "There is no token in $RAY_AUTH_TOKEN_PATH. Make one with \`ray get-auth-token --generate\`," \
      "and copy that file to every node." >&2
    exit 2
  fi
fi
