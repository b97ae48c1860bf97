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
    task_rows json, orders bytea[], states bytea[],
    ceilings bigint[], key_budget_ids text[], budget_rows json, reservation_rows json, days date[]
) RETURNS TABLE (task_id text, task_digest text, available bigint, budget_left bigint, budget_id text)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch tasks[] := ARRAY(SELECT json_populate_recordset(NULL::tasks, task_rows));
    caps budgets[] := ARRAY(SELECT json_populate_recordset(NULL::budgets, budget_rows));
    wanted holds[];
    placed text[];
BEGIN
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
        WHERE (SELECT true FROM tasks WHERE tasks.id = asked.id) IS NULL
          AND (idempotency_key IS NULL OR turn = 1 AND (
              SELECT true FROM tasks
              WHERE tasks.account_id = asked.account_id
                AND tasks.idempotency_key = asked.idempotency_key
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
    placed := place_holds(
        wanted, caps, ARRAY(SELECT json_populate_recordset(NULL::reservations, reservation_rows))
    );

    INSERT INTO tasks (id, account_id, key_id, idempotency_key, request_digest, quote_id, trace_id,
                       hired_by, status, owner, revision, "order", state, created_at,
                       a2a_listing, a2a_context, metadata, conversation, turn)
    SELECT id, account_id, key_id, idempotency_key, request_digest, quote_id, trace_id,
           hired_by, status, owner, 0, orders[ordinality], states[ordinality], created_at,
           a2a_listing, a2a_context, metadata, conversation,
           -- A task that asks for its number fails on the unique index if another has taken it.
           CASE WHEN conversation IS NOT NULL THEN coalesce(turn, next_turn(batch[:ordinality], placed)) END
    FROM unnest(batch) WITH ORDINALITY WHERE id = ANY(placed);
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
          AND account_id = asked.account_id AND idempotency_key = asked.idempotency_key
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
    task_rows json, states bytea[],
    attempt_rows json, inputs bytea[], outputs bytea[],
    charge_rows json
) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch tasks[] := ARRAY(SELECT json_populate_recordset(NULL::tasks, task_rows));
    advanced text[];
    finished text[];
BEGIN
    WITH changed AS (
        UPDATE tasks
        SET status = new.status, revision = new.revision, finished_at = new.finished_at,
            state = states[new.ordinality]
        FROM unnest(batch) WITH ORDINALITY AS new
        -- The owner is compared in a way that no index serves: only the key is selective.
        WHERE tasks.id = new.id AND tasks.owner IS NOT DISTINCT FROM process
          AND tasks.revision = new.revision - 1
        RETURNING tasks.id, tasks.finished_at
    )
    SELECT coalesce(array_agg(id), '{}'),
           coalesce(array_agg(id) FILTER (WHERE finished_at IS NOT NULL), '{}')
    INTO advanced, finished FROM changed;

    INSERT INTO attempts (task_id, id, step_id, seller_id, version_id, capability_id, outcome,
                          elapsed_ms, tool_calls, charged, diagnosis, input, output, started_at,
                          input_origins, log)
    SELECT task_id, id, step_id, seller_id, version_id, capability_id, outcome, elapsed_ms,
           tool_calls, charged, diagnosis, inputs[ordinality], outputs[ordinality], started_at,
           input_origins, log
    FROM json_populate_recordset(NULL::attempts, attempt_rows) WITH ORDINALITY
    WHERE task_id = ANY(advanced);

    PERFORM settle(
        ARRAY(
            SELECT charge FROM json_populate_recordset(NULL::charges, charge_rows) AS charge
            WHERE hold_id = ANY(advanced)
        ),
        finished
    );

    IF cardinality(advanced) = cardinality(batch) THEN
        RETURN advanced;
    END IF;
    RETURN ARRAY(
        SELECT tasks.id FROM unnest(batch) AS new JOIN tasks USING (id, revision)
        WHERE tasks.owner IS NOT DISTINCT FROM process
    );
END $$;
