CREATE DATABASE dw;
CREATE DATABASE mart;

CREATE TABLE dw.agent (agent_id INT PRIMARY KEY, agent STRING NOT NULL);

-- Each stream fills its own columns, by its own event time.
CREATE TABLE dw.policy (company STRING, policy_no BIGINT, agent_id INT, premium DECIMAL(12, 2), status STRING,
                        policy_ts TIMESTAMP, tooth STRING, dental_ts TIMESTAMP, PRIMARY KEY (company, policy_no))
WITH ('merge-engine' = 'partial-update',
      'fields.policy_ts.sequence-group' = 'agent_id,premium,status', 'fields.dental_ts.sequence-group' = 'tooth');

CREATE TABLE dw.policy_feed (company STRING, policy_no BIGINT, agent_id INT, premium DECIMAL(12, 2), status STRING,
                             changed TIMESTAMP)
WITH ('connector' = 'filesystem', 'path' = 'in/policy', 'format' = 'debezium-json');
CREATE JOB policy AS INSERT INTO dw.policy (company, policy_no, agent_id, premium, status, policy_ts)
SELECT * FROM dw.policy_feed;

CREATE TABLE dw.dental_feed (company STRING, policy_no BIGINT, tooth STRING, changed TIMESTAMP)
WITH ('connector' = 'filesystem', 'path' = 'in/dental', 'format' = 'csv');
CREATE JOB dental AS INSERT INTO dw.policy (company, policy_no, tooth, dental_ts) SELECT * FROM dw.dental_feed;

CREATE MATERIALIZED TABLE mart.sales FRESHNESS = INTERVAL '1' SECOND AS
SELECT agent, status, count(*) AS policies, sum(premium) AS premium, count(tooth) AS with_dental
FROM dw.policy JOIN dw.agent USING (agent_id)
WHERE status IS NOT NULL
GROUP BY agent, status;

-- The batch that it must equal is computed from the raw files. A difference fails the job, which raises an alert.
CREATE TABLE mart.sales_batch (agent STRING, status STRING, policies BIGINT, premium DECIMAL(22, 2));
CREATE JOB nightly SCHEDULE '0 2 * * *' TIME ZONE 'Asia/Shanghai' AS
INSERT OVERWRITE mart.sales_batch
SELECT agent, status, count(*), sum(CAST(premium AS DECIMAL(12, 2)))
FROM (SELECT after.agent_id AS agent_id, after.status AS status, after.premium AS premium,
             row_number() OVER (PARTITION BY after.company, after.policy_no ORDER BY after.changed DESC) AS n
      FROM 'in/policy') latest
JOIN dw.agent USING (agent_id)
WHERE n = 1
GROUP BY agent, status;

CREATE JOB reconcile AFTER nightly AS CALL sys.diff('mart.sales', 'mart.sales_batch');
