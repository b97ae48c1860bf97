-- Tasks and attempts without their payloads or what can be derived, and the views that give them back.

INSERT INTO names (name)
SELECT key_id FROM tasks
UNION SELECT unnest(ARRAY[seller_id, version_id, capability_id])
FROM (SELECT DISTINCT seller_id, version_id, capability_id FROM attempts) AS offers
ON CONFLICT DO NOTHING;
ANALYZE names;

CREATE TABLE attempt_rows (
    started_at timestamptz NOT NULL,
    charged bigint NOT NULL,
    uuid uuid NOT NULL,
    step_number integer NOT NULL,
    seller_number integer NOT NULL,
    version_number integer NOT NULL,
    capability_number integer NOT NULL,
    elapsed_ms integer NOT NULL,
    tool_calls integer NOT NULL,
    task_id text NOT NULL,
    outcome text NOT NULL
);
INSERT INTO attempt_rows
SELECT started_at, charged, uuid_of(id), split_part(step_id, '_', 3)::integer,
       seller.number, version.number, capability.number, elapsed_ms, tool_calls, task_id, outcome
FROM attempts
JOIN names AS seller ON seller.name = seller_id
JOIN names AS version ON version.name = version_id
JOIN names AS capability ON capability.name = capability_id;
DROP TABLE attempts;
CREATE INDEX attempts_by_task ON attempt_rows (task_id);
CREATE INDEX attempts_by_seller ON attempt_rows (seller_number, uuid);

CREATE VIEW attempts AS
SELECT task_id, 'attempt_' || replace(uuid::text, '-', '') AS id,
       'step' || substr(task_id, 5) || '_' || step_number AS step_id, seller.name AS seller_id,
       (SELECT name FROM names WHERE number = version_number) AS version_id,
       (SELECT name FROM names WHERE number = capability_number) AS capability_id,
       outcome, elapsed_ms, tool_calls, charged, started_at, uuid, seller_number
FROM attempt_rows LEFT JOIN names AS seller ON seller.number = seller_number;

-- The part of a task's id that is the same for four seconds.
CREATE FUNCTION period_of(task_id text) RETURNS text IMMUTABLE PARALLEL SAFE
RETURN left(task_id, 14);

-- `convert_to` may not be used in an index, so the text becomes bytes by `decode`.
CREATE FUNCTION key_digest(account_id text, idempotency_key text) RETURNS uuid IMMUTABLE PARALLEL SAFE
RETURN encode(substr(
    sha256(decode(replace(account_id || ' ' || idempotency_key, E'\\', E'\\\\'), 'escape')), 1, 16
), 'hex')::uuid;

CREATE FUNCTION pg_temp.number_of(wanted text) RETURNS integer STABLE LANGUAGE sql
AS 'SELECT number FROM names WHERE name = wanted';
CREATE FUNCTION pg_temp.packed_state(task_id text) RETURNS bytea STABLE LANGUAGE sql
AS 'SELECT state FROM packed WHERE id = task_id';
ALTER TABLE packed ADD PRIMARY KEY (id);

DROP FUNCTION IF EXISTS next_turn, open_tasks, advance_tasks;
DROP INDEX tasks_by_account, tasks_by_idempotency_key, tasks_hired;
ALTER TABLE tasks RENAME TO task_rows;
ALTER INDEX tasks_pkey RENAME TO task_rows_pkey;
-- A task's last commit leaves a dead entry, so a page that is split has room enough already.
ALTER INDEX task_rows_pkey SET (fillfactor = 100);
ALTER TABLE task_rows RENAME key_id TO key_number;
ALTER TABLE task_rows RENAME trace_id TO root_id;
ALTER TABLE task_rows RENAME request_digest TO request_hash;
ALTER TABLE task_rows RENAME "order" TO payload_month;
ALTER TABLE task_rows ALTER root_id DROP NOT NULL;
-- One statement, so that the table is rewritten once.
ALTER TABLE task_rows
    ALTER key_number TYPE integer USING pg_temp.number_of(key_number),
    ALTER root_id TYPE text USING nullif(root_id, id),
    ALTER request_hash TYPE bytea USING decode(request_hash, 'hex'),
    ALTER owner TYPE text USING CASE WHEN finished_at IS NULL THEN owner END,
    ALTER payload_month TYPE integer
        USING CASE WHEN payload_month IS NOT NULL THEN pg_temp.month_of(id) END,
    ALTER state TYPE bytea USING pg_temp.packed_state(id);
ALTER TABLE task_rows ALTER state SET STORAGE EXTERNAL;
DROP FUNCTION pg_temp.number_of, pg_temp.packed_state, pg_temp.month_of;
DROP TABLE packed;

CREATE INDEX tasks_by_account ON task_rows (account_id, period_of(id));
CREATE INDEX tasks_hired ON task_rows (root_id) WHERE root_id IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_idempotency_key ON task_rows (key_digest(account_id, idempotency_key))
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX tasks_by_fingerprint ON task_rows (account_id, idempotency_key)
    WHERE idempotency_key LIKE 'call%';

-- Each computed column is a subquery, which only its readers pay for. The others can be updated.
CREATE VIEW tasks AS
SELECT task_rows.*, coalesce(root_id, id) AS trace_id, encode(request_hash, 'hex') AS request_digest,
       (SELECT name FROM names WHERE number = key_number) AS key_id,
       (SELECT expired_at FROM expiries
        WHERE through >= id AND payload_month > 0 AND finished_at IS NOT NULL
        ORDER BY through LIMIT 1) AS expired_at,
       (SELECT input FROM payloads
        WHERE month = payload_month AND task_id = id
          AND attempt_uuid = '00000000-0000-0000-0000-000000000000'
          AND (payload_month = 0 OR finished_at IS NULL
               OR id > (SELECT through FROM tasks_erased))) AS "order"
FROM task_rows;

-- The offset keeps the planner to one look-up for each attempt.
CREATE VIEW full_attempts AS
SELECT attempts.*, input, input_origins, output, diagnosis, log
FROM attempts LEFT JOIN LATERAL (
    SELECT * FROM payloads
    WHERE task_id = attempts.task_id AND attempt_uuid = attempts.uuid AND month = (
        SELECT payload_month FROM tasks WHERE id = attempts.task_id AND expired_at IS NULL
    ) OFFSET 0
) AS payload ON true;

ANALYZE task_rows, attempt_rows, charge_rows, payloads, entries, holds;
