-- The nightly batch: each stream's latest event for a key, joined. It reads only the raw files.
WITH policy AS (
  SELECT *, row_number() OVER (PARTITION BY company, policy_no ORDER BY policy_ts DESC) AS age
  FROM (SELECT after['company'] AS company, after['policy_no'] AS policy_no, after['holder'] AS holder,
               after['status'] AS status, CAST(after['premium'] AS DECIMAL(12, 2)) AS premium,
               after['policy_ts'] AS policy_ts
        FROM '{streams}/policy')
), care AS (
  SELECT *, row_number() OVER (PARTITION BY company, policy_no ORDER BY care_ts DESC) AS age FROM '{streams}/care'
), dental AS (
  SELECT *, row_number() OVER (PARTITION BY company, policy_no ORDER BY dental_ts DESC) AS age FROM '{streams}/dental'
), batch AS (
  SELECT p.company, p.policy_no, holder, status, premium, policy_ts, CAST(care_level AS INT) AS care_level,
         care_home, care_ts, tooth, CAST(dental_claim AS DECIMAL(12, 2)) AS dental_claim, dental_ts
  FROM (SELECT * FROM policy WHERE age = 1) p
  LEFT JOIN (SELECT * FROM care WHERE age = 1) c ON c.company = p.company AND c.policy_no = p.policy_no
  LEFT JOIN (SELECT * FROM dental WHERE age = 1) d ON d.company = p.company AND d.policy_no = p.policy_no
), sides AS (
  SELECT sum(in_batch) AS in_batch, sum(1 - in_batch) AS in_table
  FROM (SELECT *, 1 AS in_batch FROM batch UNION ALL SELECT *, 0 FROM demo.policy)
  GROUP BY company, policy_no, holder, status, premium, policy_ts, care_level, care_home, care_ts, tooth,
           dental_claim, dental_ts
)
SELECT sum(in_table) AS table_rows, count(*) FILTER (WHERE in_batch <> in_table) AS differences FROM sides
