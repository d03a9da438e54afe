#!/usr/bin/env bash
# Usage: setup.sh WORK_DIR [ROWS]. Makes the venv, the data and its answers.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=${1:?usage: setup.sh WORK_DIR [ROWS]}
export PYTHONDONTWRITEBYTECODE=1 PIP_DISABLE_PIP_VERSION_CHECK=1
[ -d "$work/venv" ] || python3 -m venv "$work/venv"
"$work/venv/bin/pip" install -q -r "$here/requirements.txt"

# Java warms up on the 100,000-row data, whatever size it then measures.
for rows in 100000 "${2:-2000000}"; do
    data="$work/data-$rows"
    [ -f "$data/expected.json" ] && continue
    "$work/venv/bin/python" "$here/workload.py" "$data" --rows "$rows"
    "$work/venv/bin/python" "$here/oracle.py" "$data"
done
