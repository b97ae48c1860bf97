-- Orders, and attempts' inputs and answers, in a table of their own with a partition a month.

-- Null for a text that is not an attempt's id.
CREATE FUNCTION uuid_of(attempt_id text) RETURNS uuid IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN length(attempt_id) = 40 AND starts_with(attempt_id, 'attempt_')
             AND ltrim(substr(attempt_id, 9), '0123456789abcdef') = ''
            THEN substr(attempt_id, 9)::uuid END;

CREATE TABLE payloads (
    month integer NOT NULL,
    task_id text NOT NULL,
    attempt_uuid uuid NOT NULL,
    input bytea NOT NULL,
    input_origins text,
    output bytea,
    diagnosis text,
    log text
) PARTITION BY LIST (month);
CREATE TABLE payloads_kept PARTITION OF payloads FOR VALUES IN (0);

CREATE TABLE payload_months (month integer PRIMARY KEY, first_id text NOT NULL, end_id text NOT NULL);
CREATE TABLE expiries (through text PRIMARY KEY, expired_at timestamptz NOT NULL);

CREATE FUNCTION first_task_id(day date) RETURNS text IMMUTABLE
RETURN 'task_' || lpad(to_hex((day - DATE '1970-01-01') * 86400000::bigint), 12, '0');

-- The first call makes the partition of the month that begins on `first_day`, and the second lists
-- it. Were both one transaction, a writer could see the row a moment before it knew the partition.
CREATE FUNCTION add_payload_month(first_day date) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    number integer := to_char(first_day, 'YYYYMM');
BEGIN
    IF EXISTS (SELECT FROM payload_months WHERE month = number) THEN
        RETURN;
    END IF;
    -- Readers and writers pass this lock. CREATE TABLE ... PARTITION OF would take a stronger one.
    LOCK ONLY payloads IN SHARE UPDATE EXCLUSIVE MODE;
    IF to_regclass('payloads_' || number) IS NULL THEN
        EXECUTE format('CREATE TABLE payloads_%s (LIKE payloads INCLUDING ALL)', number);
        EXECUTE format('ALTER TABLE payloads ATTACH PARTITION payloads_%1$s FOR VALUES IN (%1$s)', number);
    ELSE
        INSERT INTO payload_months
        VALUES (number, first_task_id(first_day), first_task_id((first_day + interval '1 month')::date))
        ON CONFLICT DO NOTHING;
    END IF;
END $$;

SELECT add_payload_month(date_trunc('month', moment AT TIME ZONE 'UTC')::date) FROM (
    SELECT date_trunc('month', created_at, 'UTC') FROM tasks
    WHERE "order" IS NOT NULL AND id > (SELECT through FROM tasks_erased)
    UNION SELECT now()
    UNION SELECT now() + interval '1 month'
) AS months (moment), generate_series(1, 2);

CREATE FUNCTION pg_temp.month_of(task_id text) RETURNS integer STABLE LANGUAGE sql AS $$
    SELECT coalesce(max(month), 0) FROM payload_months
    WHERE task_id >= first_id AND task_id < end_id AND task_id > (SELECT through FROM tasks_erased)
$$;

INSERT INTO payloads (month, task_id, attempt_uuid, input)
SELECT pg_temp.month_of(id), id, '00000000-0000-0000-0000-000000000000', "order"
FROM tasks WHERE "order" IS NOT NULL;
INSERT INTO payloads
SELECT pg_temp.month_of(task_id), task_id, uuid_of(id), input, input_origins, output, diagnosis, log
FROM attempts WHERE input IS NOT NULL;
ALTER TABLE payloads ADD PRIMARY KEY (task_id, attempt_uuid, month);
