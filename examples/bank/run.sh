#!/usr/bin/env bash
source "$(dirname "$0")/../common.sh"

mkdir in
tarn apply lake.sql >/dev/null
tarn ingest ods.branch branches.csv
arrive changes.jsonl in
await 'SELECT count(*) = 3 FROM ods.balance_history'
arrive late.jsonl in
await 'SELECT count(*) = 4 FROM ods.balance_history'
await "SELECT applied = 4 FROM sys.jobs WHERE name = 'account'"

echo 'Accounts, with their branches looked up:'
sql 'SELECT * FROM ods.account ORDER BY id'
echo 'Records that were set aside:'
sql "SELECT json_value(CAST(record AS STRING), '$.after.balance') AS balance FROM ods.account_quarantine"
echo 'Every balance of account 1, though the second came late:'
sql 'SELECT * FROM ods.balance_history WHERE id = 1 ORDER BY valid_from'

echo "Against the core system's export, before and after a repair:"
tarn diff ods.account ledger.csv --columns balance --repair --format csv
tarn diff ods.account ledger.csv --columns balance --format csv
