CREATE DATABASE ods;

CREATE TABLE ods.branch (id INT PRIMARY KEY, city STRING);
CREATE TABLE ods.account (id BIGINT PRIMARY KEY, city STRING, balance DECIMAL(14, 2), changed TIMESTAMP)
WITH ('sequence.field' = 'changed');

CREATE TABLE ods.account_feed (id BIGINT, branch_id INT, balance DECIMAL(14, 2), changed TIMESTAMP, proc_time AS PROCTIME())
WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'debezium-json');

CREATE JOB account AS INSERT INTO ods.account
SELECT a.id, b.city, a.balance, a.changed
FROM ods.account_feed a LEFT JOIN ods.branch FOR SYSTEM_TIME AS OF a.proc_time b ON b.id = a.branch_id;

CREATE HISTORY TABLE ods.balance_history (PRIMARY KEY (id)) VERSIONED BY (changed) AS
SELECT id, balance, changed FROM ods.account_feed;
