USE demo;
ALTER TABLE policy ALTER policy_no COMMENT 'Unique within a company';
ALTER TABLE policy ALTER premium COMMENT 'For a year';
ALTER TABLE policy ALTER policy_ts COMMENT 'When the policy changed';
ALTER TABLE policy ALTER care_level COMMENT '护理等级, from 1 to 5';
ALTER TABLE policy ALTER care_ts COMMENT 'When the care was assessed';
ALTER TABLE policy ALTER dental_claim COMMENT 'The latest claim';
ALTER TABLE policy ALTER dental_ts COMMENT 'When the claim was made';
CALL sys.create_tag(table => 'policy', tag => 'first-load');

CREATE TABLE policy_changes (company STRING, policy_no BIGINT, holder STRING, status STRING,
                             premium DECIMAL(12, 2), policy_ts TIMESTAMP) COMMENT '{mark}'
WITH ('connector' = 'filesystem', 'path' = '{live}/policy', 'format' = 'debezium-json', 'source.forget-after' = '1 min');
CREATE TABLE care_visits (company STRING, policy_no BIGINT, care_level INT, care_home STRING, care_ts TIMESTAMP) COMMENT '{mark}'
WITH ('connector' = 'filesystem', 'path' = '{live}/care', 'format' = 'csv', 'source.forget-after' = '1 min');
CREATE TABLE dental_claims (company STRING, policy_no BIGINT, tooth STRING, dental_claim STRING, dental_ts TIMESTAMP) COMMENT '{mark}'
WITH ('connector' = 'filesystem', 'path' = '{live}/dental', 'format' = 'jsonl', 'source.forget-after' = '1 min');

CREATE JOB demo_policy AS
INSERT INTO policy (company, policy_no, holder, status, premium, policy_ts)
SELECT * FROM policy_changes;
CREATE JOB demo_care AS
INSERT INTO policy (company, policy_no, care_level, care_home, care_ts)
SELECT * FROM care_visits;
CREATE JOB demo_dental AS
INSERT INTO policy (company, policy_no, tooth, dental_claim, dental_ts)
SELECT company, policy_no, tooth, CAST(dental_claim AS DECIMAL(12, 2)), dental_ts FROM dental_claims;

CREATE MATERIALIZED TABLE by_company COMMENT '{mark}' FRESHNESS = INTERVAL '5' SECOND AS
SELECT company, status, count(*) AS policies, sum(premium) AS premiums FROM policy GROUP BY company, status;

CREATE TABLE hourly (hour STRING, company STRING, policies BIGINT, premiums DECIMAL(20, 2))
COMMENT '{mark}' PARTITIONED BY (hour);
CREATE TABLE trend (hour STRING PRIMARY KEY, premiums DECIMAL(20, 2)) COMMENT '{mark}';
CREATE JOB demo_hourly SCHEDULE '* * * * *' AS
INSERT OVERWRITE hourly PARTITION (hour = '${logical_time:yyyy-MM-dd-HH}')
SELECT company, sum(policies), sum(premiums) FROM by_company GROUP BY company;
CREATE JOB demo_trend AFTER demo_hourly AS
INSERT INTO trend SELECT hour, sum(premiums) FROM hourly GROUP BY hour;
RUN JOB demo_hourly;

CREATE ROLE IF NOT EXISTS demo_analysts;
GRANT SELECT (company, status, premium) ON policy TO demo_analysts;
GRANT SELECT ON by_company TO demo_analysts
