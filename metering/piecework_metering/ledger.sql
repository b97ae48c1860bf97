-- The only code that moves money. Each function takes a batch.
--
-- Locks are taken in one order, wallets by owner and then tallies by owner, so that batches
-- cannot deadlock. Wallets are locked in one statement and written in the next: a statement
-- that does both checks its constraints against the row as it was before the wait.
-- Sequential scans are off because a plan cached while a table was empty would keep them.

CREATE OR REPLACE FUNCTION lock_wallets(owners text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM wallets WHERE owner_id = ANY(owners) ORDER BY owner_id FOR NO KEY UPDATE;
END $$;


-- Appends entries and keeps every sum in step. The caller has locked the wallets.
CREATE OR REPLACE FUNCTION post_entries(batch entries[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    WITH posted AS (
        INSERT INTO entries
            (kind, reference, from_owner, from_book, to_owner, to_book, amount, posted_at)
        SELECT kind, reference, from_owner, from_book, to_owner, to_book, amount, posted_at
        FROM unnest(batch) WHERE amount <> 0
        RETURNING *
    ), changes AS (
        SELECT side.owner_id, side.book, sum(side.amount)::bigint AS amount
        FROM posted, LATERAL (VALUES
            (from_owner, from_book, -posted.amount), (to_owner, to_book, posted.amount)
        ) AS side (owner_id, book, amount)
        GROUP BY 1, 2
    ), wallets_changed AS (
        UPDATE wallets SET balance = balance + changes.amount
        FROM changes WHERE changes.book = 'wallet' AND wallets.owner_id = changes.owner_id
    )
    INSERT INTO tallies (owner_id, book, shard, amount)
    SELECT owner_id, book, pg_backend_pid() % 16, amount FROM changes
    WHERE book <> 'wallet' ORDER BY owner_id, book
    ON CONFLICT (owner_id, book, shard) DO UPDATE SET amount = tallies.amount + excluded.amount;
END $$;


-- Grants a credit, once for its id.
CREATE OR REPLACE FUNCTION grant_credit(credit credits) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO wallets (owner_id) VALUES (credit.owner_id) ON CONFLICT DO NOTHING;
    PERFORM lock_wallets(ARRAY[credit.owner_id]);
    INSERT INTO credits VALUES (credit.*) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM post_entries(ARRAY[(
            NULL, 'credit', credit.id, 'platform', 'granted', credit.owner_id, 'wallet',
            credit.amount, credit.granted_at
        )::entries]);
    END IF;
END $$;


-- Places, in order, each hold that its wallet can still cover, and returns their ids.
-- One that does not fit is passed over, and does not stop a smaller one behind it.
CREATE OR REPLACE FUNCTION place_holds(batch holds[]) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    owners text[] := ARRAY(SELECT DISTINCT owner_id FROM unnest(batch));
    available bigint[];
    placed holds[] := '{}';
    hold holds;
    wallet integer;
BEGIN
    PERFORM lock_wallets(owners);
    SELECT array_agg(owner_id), array_agg(balance - held) INTO owners, available
    FROM wallets WHERE owner_id = ANY(owners);

    FOREACH hold IN ARRAY batch LOOP
        wallet := array_position(owners, hold.owner_id);
        IF hold.amount <= available[wallet] THEN
            available[wallet] := available[wallet] - hold.amount;
            placed := placed || hold;
        END IF;
    END LOOP;

    INSERT INTO holds (id, owner_id, amount, spent)
    SELECT id, owner_id, amount, 0 FROM unnest(placed);
    UPDATE wallets SET held = held + added.amount
    FROM (SELECT owner_id, sum(amount) AS amount FROM unnest(placed) GROUP BY 1) AS added
    WHERE wallets.owner_id = added.owner_id;
    RETURN ARRAY(SELECT id FROM unnest(placed));
END $$;


-- Raises an open hold towards `wanted`, as far as its wallet allows, and returns its amount.
CREATE OR REPLACE FUNCTION raise_hold(hold_id text, wanted bigint) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    payer text := (SELECT owner_id FROM holds WHERE id = hold_id);
    extra bigint;
BEGIN
    PERFORM lock_wallets(ARRAY[payer]);
    SELECT least(wanted - amount, balance - held) INTO extra
    FROM holds JOIN wallets USING (owner_id) WHERE id = hold_id AND released_at IS NULL;
    IF extra > 0 THEN
        UPDATE wallets SET held = held + extra WHERE owner_id = payer;
        UPDATE holds SET amount = amount + extra WHERE id = hold_id;
    END IF;
    RETURN (SELECT amount FROM holds WHERE id = hold_id);
END $$;


-- Posts charges against their holds, then releases what is left of the holds in `releases`.
-- Fails as a whole on a charge that was posted before, exceeds its hold or has no open hold.
CREATE OR REPLACE FUNCTION settle(batch charges[], releases text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    touched text[] := releases || ARRAY(SELECT hold_id FROM unnest(batch));
    covered bigint;
BEGIN
    PERFORM lock_wallets(ARRAY(SELECT DISTINCT owner_id FROM holds WHERE id = ANY(touched)));
    INSERT INTO charges SELECT * FROM unnest(batch);

    WITH drawn AS (
        SELECT hold_id, min(payer_id) AS payer_id, count(base) AS charges,
               coalesce(sum(base + overage), 0)::bigint AS amount, bool_or(base IS NULL) AS releasing
        FROM (
            SELECT hold_id, payer_id, base, overage FROM unnest(batch)
            UNION ALL SELECT unnest(releases), NULL, NULL, NULL
        ) AS asked
        GROUP BY 1
    ), changed AS (
        UPDATE holds
        SET spent = spent + drawn.amount, released_at = CASE WHEN releasing THEN now() END
        FROM drawn
        WHERE id = drawn.hold_id AND released_at IS NULL
          AND owner_id = coalesce(drawn.payer_id, owner_id)
        RETURNING owner_id, drawn.charges,
                  drawn.amount + CASE WHEN releasing THEN holds.amount - spent ELSE 0 END AS freed
    ), wallets_changed AS (
        UPDATE wallets SET held = held - total.freed
        FROM (SELECT owner_id, sum(freed) AS freed FROM changed GROUP BY 1) AS total
        WHERE wallets.owner_id = total.owner_id
    )
    SELECT coalesce(sum(charges), 0) INTO covered FROM changed;
    IF covered <> cardinality(batch) THEN
        RAISE check_violation USING MESSAGE = 'a charge has no open hold of its payer';
    END IF;

    PERFORM post_entries(ARRAY(
        SELECT (NULL, part.kind, id, payer_id, 'wallet', part.owner_id, part.book, part.amount,
                charged_at)::entries
        FROM unnest(batch), LATERAL (VALUES
            ('fee', payee_id, 'earnings', base + overage - cut), ('cut', 'platform', 'revenue', cut)
        ) AS part (kind, owner_id, book, amount)
    ));
END $$;
