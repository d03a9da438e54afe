#!/usr/bin/env bash
# Lints, checks the formatting of, and type-checks the console. With --write, it formats it.
set -euo pipefail

export NODE_PATH
NODE_PATH=$(bash "$(dirname "$0")/test-tool.sh" node)/node_modules
PATH=$NODE_PATH/.bin:$PATH

cd "$(dirname "$0")/../crates/tarn-server/console"
prettier --log-level warn "${1:---check}" .
eslint --max-warnings 0 .
tsc
