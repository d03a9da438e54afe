#!/usr/bin/env bash
# A policy is prepaid, then pending, then accepted. Here the three arrive in reverse.
source "$(dirname "$0")/../common.sh"

mkdir -p in/policy in/dental
tarn apply lake.sql >/dev/null
tarn ingest dw.agent agents.csv
arrive dental.csv in/dental

count=0
for status in accepted pending prepaid; do
    arrive $status.jsonl in/policy
    await "SELECT sum(policies) = $((++count)) AND sum(with_dental) = 1 FROM mart.sales"
    echo "After the $status events:"
    sql 'SELECT * FROM mart.sales ORDER BY agent, status'
done

echo 'Why policy 1 is accepted:'
tarn sql --format csv -c "CALL sys.explain_key('dw.policy', 'company=tk,policy_no=1')" | grep ',policy,' | grep -o '\(true\|false\),.*policy_ts$' | sed 's/version [0-9]/another version/'

echo 'The nightly batch, and its comparison:'
tarn jobs run nightly
await "SELECT count(*) = 2 FROM sys.job_runs WHERE state IN ('succeeded', 'failed')"
sql 'SELECT job, state FROM sys.job_runs ORDER BY job'
