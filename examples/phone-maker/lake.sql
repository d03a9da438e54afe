CREATE DATABASE dw;

-- A day is done once no row has come for a while. That would be minutes in real use.
CREATE TABLE dw.events (device STRING, model STRING, seen TIMESTAMP, day STRING) PARTITIONED BY (day)
WITH ('partition.idle-time-to-done' = '1 s');
CREATE TABLE dw.event_files (device STRING, model STRING, seen TIMESTAMP)
WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv');
CREATE JOB events AS INSERT INTO dw.events SELECT *, date_format(seen, 'yyyy-MM-dd') FROM dw.event_files;

-- Each device's earliest event, whenever that arrives.
CREATE MATERIALIZED TABLE dw.activation FRESHNESS = INTERVAL '1' SECOND AS
SELECT device, model, seen AS activated
FROM (SELECT *, row_number() OVER (PARTITION BY device ORDER BY seen) AS n FROM dw.events WHERE device IS NOT NULL)
WHERE n = 1;

CREATE TABLE dw.daily (devices BIGINT, day STRING) PARTITIONED BY (day);
CREATE JOB daily AFTER PARTITION dw.events (day = '${logical_date}') AS BEGIN
  CALL sys.compact(table => 'dw.events', partitions => 'day=${logical_date}', order_strategy => 'zorder', order_by => 'device,seen');
  INSERT OVERWRITE dw.daily PARTITION (day = '${logical_date}')
  SELECT count(DISTINCT device) FROM dw.events WHERE day = '${logical_date}';
END;
