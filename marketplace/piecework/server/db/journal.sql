-- The two commits of a paid call, each for a whole batch of tasks, and each safe to repeat.
-- Rows come as JSON, by column name; their documents come beside them as bytes.

-- The number in its conversation of the last of `batch`, whose `placed` tasks are being stored.
-- Being stable, it does not see the rows that the calling statement has inserted so far.
CREATE OR REPLACE FUNCTION next_turn(batch tasks[], placed text[]) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own tasks := batch[cardinality(batch)];
BEGIN
    RETURN (
        SELECT coalesce(max(turn), 0) FROM tasks
        WHERE account_id = own.account_id AND conversation = own.conversation
    ) + (
        SELECT count(*) FROM unnest(batch)
        WHERE account_id = own.account_id AND conversation = own.conversation AND id = ANY(placed)
    );
END $$;


-- Records tasks together with their idempotency keys and holds. Answers each row, in order,
-- with the task that now stands for it (its own, or an earlier one under the same key), or
-- with no task, and what its wallet and its tightest budget have left, if its hold does not fit.
-- `days` has the date of each task that has labels, in its account's time zone, or is null.
CREATE OR REPLACE FUNCTION open_tasks(
    task_json json, orders bytea[], states bytea[],
    ceilings bigint[], key_budget_ids text[], budget_rows json, reservation_rows json, days date[]
) RETURNS TABLE (task_id text, task_digest text, available bigint, budget_left bigint, budget_id text)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch tasks[] := ARRAY(SELECT json_populate_recordset(NULL::tasks, task_json));
    caps budgets[] := '{}';
    claims reservations[] := '{}';
    wanted holds[];
    placed text[];
BEGIN
    IF budget_rows::text <> '[]' OR reservation_rows::text <> '[]' THEN
        caps := ARRAY(SELECT json_populate_recordset(NULL::budgets, budget_rows));
        claims := ARRAY(SELECT json_populate_recordset(NULL::reservations, reservation_rows));
    END IF;
    -- The wallet's lock also makes one account's idempotency keys race-free across processes.
    PERFORM lock_wallets(ARRAY(SELECT account_id FROM unnest(batch)));

    wanted := ARRAY(
        SELECT (id, account_id, ceilings[ordinality], 0, NULL,
                nullif(ARRAY[key_budget_ids[ordinality]], '{NULL}'))::holds
        FROM (
            SELECT id, account_id, idempotency_key, ordinality,
                   row_number() OVER (PARTITION BY account_id, idempotency_key ORDER BY ordinality) AS turn
            FROM unnest(batch) WITH ORDINALITY
        ) AS asked
        WHERE (SELECT true FROM task_rows AS tasks WHERE tasks.id = asked.id) IS NULL
          AND (idempotency_key IS NULL OR turn = 1 AND (
              SELECT true FROM task_rows AS tasks
              WHERE key_digest(tasks.account_id, tasks.idempotency_key)
                    = key_digest(asked.account_id, asked.idempotency_key)
                AND tasks.idempotency_key IS NOT NULL
          ) IS NULL)
        ORDER BY ordinality
    );
    IF days IS NOT NULL THEN
        WITH found AS (
            SELECT task.id AS hold_id, cap FROM unnest(batch) WITH ORDINALITY AS task,
                 label_caps(task.account_id, task.metadata, days[task.ordinality]) AS cap
        )
        SELECT caps || ARRAY(SELECT cap FROM found), ARRAY(
            SELECT (id, owner_id, amount, 0, NULL, budget_ids || added)::holds
            FROM unnest(wanted) WITH ORDINALITY LEFT JOIN (
                SELECT hold_id, array_agg((cap).id) AS added FROM found GROUP BY 1
            ) AS by_hold ON hold_id = id
            ORDER BY ordinality
        ) INTO caps, wanted;
    END IF;
    placed := place_holds(wanted, caps, claims);

    -- One statement chooses the partition and fills it, so that it cannot be dropped in between.
    -- A task that is dated in the past could expire unseen while it is stored, so it gets none.
    WITH opened AS (
        SELECT *, coalesce((
            SELECT month FROM payload_months
            WHERE id >= first_id AND id < end_id AND id > (SELECT through FROM tasks_erased)
              AND created_at > now() - interval '1 day'
        ), 0) AS month
        FROM unnest(batch) WITH ORDINALITY WHERE id = ANY(placed)
    ), orders_stored AS (
        INSERT INTO payloads (month, task_id, attempt_uuid, input)
        SELECT month, id, '00000000-0000-0000-0000-000000000000', orders[ordinality] FROM opened
    )
    INSERT INTO task_rows (id, account_id, key_number, idempotency_key, request_hash, quote_id,
                           root_id, hired_by, status, owner, revision, payload_month, state,
                           created_at, a2a_listing, a2a_context, metadata, conversation, turn)
    SELECT id, account_id,
           -- A key is new only under its own wallet's lock, so adding it here waits for nobody.
           coalesce((SELECT number FROM names WHERE name = key_id), (numbers_for(ARRAY[key_id]))[key_id]::integer),
           idempotency_key, decode(request_digest, 'hex'),
           quote_id, nullif(trace_id, id), hired_by, status, owner, 0, month, states[ordinality],
           created_at, a2a_listing, a2a_context, metadata, conversation,
           -- A task that asks for its number fails on the unique index if another has taken it.
           CASE WHEN conversation IS NOT NULL THEN coalesce(turn, next_turn(batch[:ordinality], placed)) END
    FROM opened;
    IF days IS NOT NULL THEN
        INSERT INTO task_labels (account_id, key, value, task_id)
        SELECT account_id, key, value, id FROM unnest(batch), jsonb_each_text(metadata)
        WHERE id = ANY(placed);
    END IF;

    IF cardinality(placed) = cardinality(batch) THEN
        RETURN QUERY SELECT unnest(placed), NULL::text, NULL::bigint, NULL::bigint, NULL::text;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT CASE WHEN asked.id = ANY(placed) THEN asked.id ELSE earlier.id END,
           earlier.request_digest,
           CASE WHEN asked.id <> ALL(placed) THEN
               (SELECT balance - held FROM wallets WHERE owner_id = asked.account_id)
           END,
           tightest.room, tightest.id
    FROM unnest(batch) WITH ORDINALITY AS asked
    LEFT JOIN LATERAL (
        SELECT id, request_digest FROM tasks WHERE asked.id <> ALL(placed) AND id = asked.id
        UNION ALL
        SELECT id, request_digest FROM tasks
        WHERE asked.id <> ALL(placed)
          AND key_digest(account_id, idempotency_key) = key_digest(asked.account_id, asked.idempotency_key)
          AND idempotency_key IS NOT NULL
        LIMIT 1
    ) AS earlier ON true
    LEFT JOIN LATERAL (
        SELECT budgets.id, budgets.amount - budgets.spent - budgets.held AS room
        FROM unnest(wanted) AS hold JOIN budgets ON budgets.id = ANY(hold.budget_ids)
        WHERE asked.id <> ALL(placed) AND hold.id = asked.id ORDER BY room LIMIT 1
    ) AS tightest ON true
    ORDER BY asked.ordinality;
END $$;


-- Records tasks' progress together with their attempts and charges, and releases the holds of
-- those that have finished. Nothing is written for a task that `process` no longer owns.
-- Returns the tasks whose progress is now stored.
CREATE OR REPLACE FUNCTION advance_tasks(
    process text,
    task_json json, states bytea[],
    attempt_json json, inputs bytea[], outputs bytea[],
    charge_json json
) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch task_rows[];
    tried full_attempts[];
    earned charges[];
    numbers jsonb;
    advanced text[];
    finished text[];
BEGIN
    SELECT ARRAY(SELECT json_populate_recordset(NULL::task_rows, task_json)),
           ARRAY(SELECT json_populate_recordset(NULL::full_attempts, attempt_json)),
           ARRAY(SELECT json_populate_recordset(NULL::charges, charge_json))
    INTO batch, tried, earned;
    numbers := numbers_for(ARRAY(
        SELECT unnest(ARRAY[seller_id, version_id, capability_id]) FROM unnest(tried)
        UNION ALL
        SELECT unnest(ARRAY[payer_id, payee_id, key_id, listing_id, capability_id]) FROM unnest(earned)
    ));

    WITH changed AS (
        UPDATE task_rows AS tasks
        SET status = new.status, revision = new.revision, finished_at = new.finished_at,
            state = states[new.ordinality], owner = CASE WHEN new.finished_at IS NULL THEN process END
        FROM unnest(batch) WITH ORDINALITY AS new
        -- The owner is compared in a way that no index serves: only the key is selective.
        WHERE tasks.id = new.id AND tasks.owner IS NOT DISTINCT FROM process
          AND tasks.revision = new.revision - 1
        RETURNING tasks.id, tasks.finished_at, tasks.payload_month
    ), ended AS (
        SELECT attempt.*, uuid_of(attempt.id) AS bits, payload_month
        FROM unnest(tried) WITH ORDINALITY AS attempt JOIN changed ON changed.id = task_id
    ), attempts_stored AS (
        INSERT INTO attempt_rows (task_id, uuid, step_number, seller_number, version_number,
                                  capability_number, outcome, elapsed_ms, tool_calls, charged, started_at)
        SELECT task_id, bits, split_part(step_id, '_', 3)::integer, numbers[seller_id]::integer,
               numbers[version_id]::integer, numbers[capability_id]::integer,
               outcome, elapsed_ms, tool_calls, charged, started_at
        FROM ended
    ), payloads_stored AS (
        INSERT INTO payloads (month, task_id, attempt_uuid, input, input_origins, output, diagnosis, log)
        SELECT payload_month, task_id, bits, inputs[ordinality], input_origins, outputs[ordinality],
               diagnosis, log
        FROM ended
    )
    SELECT coalesce(array_agg(id), '{}'),
           coalesce(array_agg(id) FILTER (WHERE finished_at IS NOT NULL), '{}')
    INTO advanced, finished FROM changed;

    IF cardinality(advanced) = cardinality(batch) THEN
        PERFORM settle(earned, finished, numbers);
        RETURN advanced;
    END IF;
    earned := ARRAY(SELECT charge FROM unnest(earned) AS charge WHERE hold_id = ANY(advanced));
    PERFORM settle(earned, finished, numbers);
    -- A finished task has no owner, but no two owners ever write the same revision.
    RETURN ARRAY(
        SELECT tasks.id FROM unnest(batch) AS new JOIN tasks USING (id, revision)
        WHERE tasks.owner IS NOT DISTINCT FROM process OR tasks.finished_at IS NOT NULL
    );
END $$;
