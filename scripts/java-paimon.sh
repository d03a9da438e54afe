#!/usr/bin/env bash
# Fetches a release of Java Paimon, compiles tests/java against it, and prints the class path.
# Needs JDK 17 or later and, the first time, Maven. Safe to run from parallel tests.
set -euo pipefail

if [[ $# -ne 1 || ! $1 =~ ^[0-9][0-9A-Za-z.-]*$ ]]; then
    echo "usage: $0 VERSION    (such as 2.1.0 or 0.9.0)" >&2
    exit 2
fi
version=$1
project=$(cd "$(dirname "$0")/../tests/java" && pwd)
home=${TARN_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tarn}/paimon-$version
mkdir -p "$home"
home=$(cd "$home" && pwd)

# Stock macOS has no flock; there, run this once before starting parallel tests.
exec 9>"$home/lock"
if command -v flock >/dev/null; then flock 9; fi

# Usage: refresh FOLDER BUILD_FUNCTION INPUT...
# The stamp is written last, so an interrupted build is redone.
refresh() {
    local folder=$home/$1 build=$2 stamp
    stamp=$(cat "${@:3}" | cksum)
    if [[ -f $folder/.stamp && $(<"$folder/.stamp") == "$stamp" ]]; then return; fi
    rm -rf "$folder"
    mkdir "$folder"
    "$build" >&2
    echo "$stamp" >"$folder/.stamp"
}

fetch() {
    mvn --batch-mode --quiet --file "$project/pom.xml" dependency:copy-dependencies \
        -Dpaimon.version="$version" -DincludeScope=runtime -DoutputDirectory="$home/lib"
}

compile() {
    javac -encoding UTF-8 -proc:none -cp "$home/lib/*" -d "$home/classes" "${sources[@]}"
}

sources=("$project"/src/main/java/*.java)
refresh lib fetch "$project/pom.xml"
refresh classes compile "$project/pom.xml" "${sources[@]}"
echo "$home/classes:$home/lib/*"
