# Starts a server in a scratch copy of the calling example's folder.
set -euo pipefail

TARN=$(realpath "$(command -v "${TARN:-tarn}")")
scratch=$(mktemp -d)
cp -r "$(dirname "$0")/." "$scratch"
cd "$scratch"

"$TARN" serve -w warehouse --http 0 --pg off --flight off 2>server.log &
server=$!
trap 'kill $server; wait $server || true; rm -rf "$scratch"' EXIT
until grep -q Ready server.log; do kill -0 $server && sleep 0.1; done
url=http://$(sed -n 's/.*HTTP on \([0-9.:]*\).*/\1/p' server.log)

tarn() { "$TARN" --url "$url" "$@"; }
sql() { tarn sql --format csv -c "$1"; }

# Puts a file in a source's folder, whole.
arrive() { mkdir -p "$2" && mv "$1" "$2/"; }

# Waits for a query to give true.
await() {
    for _ in $(seq 600); do
        [[ $(sql "$1" | tail -1) == true ]] && return
        sleep 0.1
    done
    echo "it did not come true: $1" >&2
    sql 'SELECT name, state, last_error FROM sys.jobs' >&2
    return 1
}
