#!/usr/bin/env bash
source "$(dirname "$0")/../common.sh"

show() {
    echo "$1"
    sql 'SELECT * FROM dw.activation ORDER BY device'
    sql 'SELECT day, devices FROM dw.daily ORDER BY day'
}

mkdir in
tarn apply lake.sql >/dev/null
arrive on-time.csv in
await 'SELECT (SELECT count(*) FROM dw.daily) + (SELECT count(*) FROM dw.activation) = 4'
show 'After the first file:'

arrive late.csv in
await "SELECT (SELECT sum(devices) FROM dw.daily) = 4 AND (SELECT max(activated) FROM dw.activation) < '2026-03-01'"
show 'After a file that is a month late:'

echo 'After a device is erased:'
sql "CALL sys.erase(table => 'dw.events', where => 'device = ''d1'' ')" >/dev/null
await 'SELECT count(*) = 1 FROM dw.activation'
sql 'SELECT * FROM dw.activation'
