CREATE TABLE demo.policy (
  company STRING, policy_no BIGINT,
  holder STRING, status STRING, premium DECIMAL(12, 2), policy_ts TIMESTAMP,
  care_level INT, care_home STRING, care_ts TIMESTAMP,
  tooth STRING, dental_claim DECIMAL(12, 2), dental_ts TIMESTAMP,
  PRIMARY KEY (company, policy_no)
) COMMENT 'Made by tarn demo' WITH (
  'merge-engine' = 'partial-update',
  'fields.policy_ts.sequence-group' = 'holder,status,premium',
  'fields.care_ts.sequence-group' = 'care_level,care_home',
  'fields.dental_ts.sequence-group' = 'tooth,dental_claim'
)
