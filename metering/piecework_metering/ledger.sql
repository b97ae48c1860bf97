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


-- Null for a name that nothing has been stored under.
CREATE OR REPLACE FUNCTION number_of(wanted text) RETURNS integer
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT number FROM names WHERE name = wanted);
END $$;


-- The number of each name, by name. New ones are added in order, and may wait for another
-- transaction that adds them too, so call this before locking their wallets.
CREATE OR REPLACE FUNCTION numbers_for(wanted text[]) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    numbers jsonb;
BEGIN
    LOOP
        SELECT coalesce(jsonb_object_agg(name, number), '{}') INTO numbers
        FROM names WHERE name = ANY(wanted);
        IF numbers ?& wanted THEN
            RETURN numbers;
        END IF;
        INSERT INTO names (name)
        SELECT DISTINCT name FROM unnest(wanted) AS name WHERE NOT numbers ? name ORDER BY name
        ON CONFLICT DO NOTHING;
    END LOOP;
END $$;


-- Adds entries to every running sum. The caller has stored them, and locked the wallets.
CREATE OR REPLACE FUNCTION add_to_books(batch entries[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    WITH posted AS (
        SELECT * FROM unnest(batch) WHERE amount <> 0
    ), changes AS (
        SELECT side.owner_id, side.book, sum(side.amount)::bigint AS amount,
               sum(side.amount) FILTER (WHERE side.other = 'revenue')::bigint AS from_revenue,
               sum(side.amount) FILTER (WHERE kind = 'compensation')::bigint AS compensated
        FROM posted, LATERAL (VALUES
            (from_owner, from_book, to_book, -posted.amount),
            (to_owner, to_book, from_book, posted.amount)
        ) AS side (owner_id, book, other, amount)
        GROUP BY 1, 2
    ), wallets_changed AS (
        UPDATE wallets
        SET balance = balance + changes.amount,
            overdraft = least(overdraft, greatest(0, held - balance - changes.amount)),
            cut = cut - coalesce(from_revenue, 0) + coalesce(changes.compensated, 0),
            compensated = wallets.compensated + coalesce(changes.compensated, 0)
        FROM changes WHERE changes.book = 'wallet' AND wallets.owner_id = changes.owner_id
    )
    INSERT INTO tallies (owner_id, book, shard, amount)
    SELECT owner_id, book, pg_backend_pid() % 16, amount FROM changes
    WHERE book <> 'wallet' ORDER BY owner_id, book
    ON CONFLICT (owner_id, book, shard) DO UPDATE SET amount = tallies.amount + excluded.amount;
END $$;


-- Appends entries. The caller has locked the wallets.
CREATE OR REPLACE FUNCTION post_entries(batch entries[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO entries
        (kind, reference, from_owner, from_book, to_owner, to_book, amount, posted_at)
    SELECT kind, reference, from_owner, from_book, to_owner, to_book, amount, posted_at
    FROM unnest(batch) WHERE amount <> 0;
    PERFORM add_to_books(batch);
END $$;


-- Posts entries together, and says whether it did. Unless `may_overdraw`, it posts none if they
-- would take from a wallet more than is available there.
CREATE OR REPLACE FUNCTION move_money(batch entries[], may_overdraw boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    owners text[];
    gains bigint[];
BEGIN
    SELECT array_agg(owner_id), array_agg(gain) INTO owners, gains FROM (
        SELECT side.owner_id, sum(side.gain)::bigint AS gain
        FROM unnest(batch), LATERAL (VALUES
            (from_owner, from_book, -amount), (to_owner, to_book, amount)
        ) AS side (owner_id, book, gain)
        WHERE side.book = 'wallet' GROUP BY 1
    ) AS touched;
    INSERT INTO wallets (owner_id) SELECT unnest(owners) ORDER BY 1 ON CONFLICT DO NOTHING;
    PERFORM lock_wallets(owners);

    UPDATE wallets SET overdraft = held - balance - gain
    FROM unnest(owners, gains) AS touched (owner_id, gain)
    WHERE wallets.owner_id = touched.owner_id AND gain < 0 AND held > balance + gain AND may_overdraw;
    PERFORM FROM wallets JOIN unnest(owners, gains) AS touched (owner_id, gain) USING (owner_id)
    WHERE gain < 0 AND held > balance + gain AND NOT may_overdraw;
    IF FOUND THEN
        RETURN false;
    END IF;
    PERFORM post_entries(batch);
    RETURN true;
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


-- Credits a customer for a failed step, once, and returns the amount. All that they are ever
-- credited stays within a third of the cut that the platform is sure to keep.
CREATE OR REPLACE FUNCTION compensate(asked compensations) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    refundable numeric;
BEGIN
    PERFORM lock_wallets(ARRAY[asked.owner_id]);
    IF NOT EXISTS (SELECT FROM compensations WHERE id = asked.id) THEN
        SELECT coalesce(sum(cut), 0) INTO refundable FROM waivers
        WHERE owner_id = asked.owner_id AND ends_at > asked.paid_at;
        SELECT least(asked.amount, div(cut - refundable, 3) - compensated) INTO asked.amount
        FROM wallets WHERE owner_id = asked.owner_id;
        IF asked.amount > 0 THEN
            INSERT INTO compensations VALUES (asked.*);
            PERFORM post_entries(ARRAY[(
                NULL, 'compensation', asked.id, 'platform', 'revenue', asked.owner_id, 'wallet',
                asked.amount, asked.paid_at
            )::entries]);
        END IF;
    END IF;
    RETURN coalesce((SELECT amount FROM compensations WHERE id = asked.id), 0);
END $$;


-- Sets a hold's calls aside in their waivers, all or none. The caller has locked the wallet.
CREATE OR REPLACE FUNCTION reserve_calls(hold holds, claims reservations[]) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM unnest(claims) AS claim
    LEFT JOIN waivers ON waivers.id = claim.waiver_id AND waivers.owner_id = hold.owner_id
    WHERE claim.hold_id = hold.id AND (claim.calls <= waivers.calls - used - reserved) IS NOT TRUE;
    IF FOUND THEN
        RETURN false;
    END IF;
    UPDATE waivers SET reserved = reserved + claim.calls FROM unnest(claims) AS claim
    WHERE claim.hold_id = hold.id AND waivers.id = claim.waiver_id;
    INSERT INTO reservations SELECT * FROM unnest(claims) WHERE hold_id = hold.id
    ON CONFLICT (hold_id, waiver_id) DO UPDATE SET calls = reservations.calls + excluded.calls;
    RETURN true;
END $$;


-- The budgets that these labels have on `day`, as the rows of `budgets` that count for them. A
-- row's id does not depend on its amount, so a budget that is changed keeps what it has spent.
CREATE OR REPLACE FUNCTION label_caps(owner text, labels jsonb, day date) RETURNS SETOF budgets
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(
               '/', owner,
               left(encode(sha256(convert_to(label.key || chr(10) || label.value, 'UTF8')), 'hex'), 32),
               CASE period WHEN 'day' THEN to_char(day, 'YYYY-MM-DD')
                           WHEN 'month' THEN to_char(day, 'YYYY-MM') ELSE period END
           ),
           owner, NULL, amount, 0::bigint, 0::bigint, false, false, false,
           label.key, label.value, period
    FROM jsonb_each_text(labels) AS label, LATERAL (
        SELECT amount, period, false AS is_default FROM label_budgets AS own
        WHERE own.owner_id = owner AND own.key = label.key AND own.value = label.value
        UNION ALL
        SELECT amount, period, true FROM label_budgets AS shared
        WHERE shared.owner_id = owner AND shared.key = label.key AND shared.value IS NULL
        ORDER BY is_default LIMIT 1
    ) AS budget
$$;


-- Places, in order, each hold that its wallet, its budgets and its waivers can still cover, and
-- returns their ids. One that does not fit is passed over, and does not stop a smaller one behind
-- it. `caps` has the budgets that the holds name; those that are new are opened. One whose
-- amount has been changed takes the new amount, or what it has used if that is more.
CREATE OR REPLACE FUNCTION place_holds(batch holds[], caps budgets[], claims reservations[])
RETURNS text[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    owners text[];
    available bigint[];
    placed holds[] := '{}';
    placed_ids text[] := '{}';
    hold holds;
    wallet integer;
BEGIN
    SELECT array_agg(owner_id), array_agg(greatest(0, balance - held)) INTO owners, available FROM (
        SELECT * FROM wallets WHERE owner_id = ANY(ARRAY(SELECT owner_id FROM unnest(batch)))
        ORDER BY owner_id FOR NO KEY UPDATE
    ) AS locked;
    IF cardinality(caps) > 0 THEN
        INSERT INTO budgets (id, owner_id, key_id, amount, label_key, label_value, period)
        SELECT DISTINCT ON (id) id, owner_id, key_id, amount, label_key, label_value, period
        FROM unnest(caps)
        ON CONFLICT (id) DO UPDATE
        SET amount = greatest(excluded.amount, budgets.spent + budgets.held),
            has_refused = budgets.has_refused AND excluded.amount < budgets.amount,
            told_refused = budgets.told_refused AND excluded.amount < budgets.amount,
            told_low = budgets.told_low AND excluded.amount < budgets.amount
        WHERE budgets.amount <> excluded.amount;
    END IF;

    FOREACH hold IN ARRAY batch LOOP
        wallet := array_position(owners, hold.owner_id);
        CONTINUE WHEN (hold.amount <= available[wallet]) IS NOT TRUE;
        IF hold.budget_ids IS NOT NULL THEN
            CONTINUE WHEN cardinality(hold.budget_ids) <> (
                SELECT count(*) FROM budgets
                WHERE id = ANY(hold.budget_ids) AND hold.amount <= amount - spent - held
            );
        END IF;
        IF cardinality(claims) > 0 THEN
            CONTINUE WHEN NOT reserve_calls(hold, claims);
        END IF;
        IF hold.budget_ids IS NOT NULL THEN
            UPDATE budgets SET held = held + hold.amount WHERE id = ANY(hold.budget_ids);
        END IF;
        available[wallet] := available[wallet] - hold.amount;
        placed := placed || hold;
        placed_ids := placed_ids || hold.id;
    END LOOP;

    INSERT INTO holds (id, owner_id, amount, spent, budget_ids)
    SELECT id, owner_id, amount, 0, budget_ids FROM unnest(placed);
    UPDATE wallets SET held = held + added.amount, overdraft = 0
    FROM (SELECT owner_id, sum(amount) AS amount FROM unnest(placed) GROUP BY 1) AS added
    WHERE wallets.owner_id = added.owner_id AND added.amount > 0;
    RETURN placed_ids;
END $$;


-- Raises an open hold towards `wanted`, as far as its wallet and its budgets allow, and returns
-- its amount.
CREATE OR REPLACE FUNCTION raise_hold(hold_id text, wanted bigint) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    payer text := (SELECT owner_id FROM holds WHERE id = hold_id);
    counted text[];
    extra bigint;
BEGIN
    PERFORM lock_wallets(ARRAY[payer]);
    SELECT budget_ids, least(wanted - holds.amount, balance - wallets.held, (
        SELECT min(budgets.amount - budgets.spent - budgets.held) FROM budgets
        WHERE budgets.id = ANY(budget_ids)
    )) INTO counted, extra
    FROM holds JOIN wallets USING (owner_id)
    WHERE holds.id = hold_id AND released_at IS NULL;
    IF extra > 0 THEN
        UPDATE wallets SET held = held + extra, overdraft = 0 WHERE owner_id = payer;
        UPDATE budgets SET held = held + extra WHERE id = ANY(counted);
        UPDATE holds SET amount = amount + extra WHERE id = hold_id;
    END IF;
    RETURN (SELECT amount FROM holds WHERE id = hold_id);
END $$;


-- Sets more calls aside for an open hold, all or none.
CREATE OR REPLACE FUNCTION add_calls(hold_id text, claims reservations[]) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM lock_wallets(ARRAY(SELECT owner_id FROM holds WHERE id = hold_id));
    RETURN (SELECT reserve_calls(holds, claims) FROM holds WHERE id = hold_id AND released_at IS NULL);
END $$;


-- Uses a reserved call for each waived charge, then gives back those of the released holds.
CREATE OR REPLACE FUNCTION settle_waivers(batch charges[], releases text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    charge charges;
BEGIN
    FOR charge IN SELECT * FROM unnest(batch) WHERE waiver_id IS NOT NULL LOOP
        UPDATE reservations SET calls = calls - 1
        WHERE hold_id = charge.hold_id AND waiver_id = charge.waiver_id;
        IF NOT FOUND THEN
            RAISE check_violation USING MESSAGE = 'a waived charge has no reserved call';
        END IF;
        UPDATE waivers SET used = used + 1, reserved = reserved - 1 WHERE id = charge.waiver_id;
    END LOOP;

    WITH ended AS (DELETE FROM reservations WHERE hold_id = ANY(releases) RETURNING *)
    UPDATE waivers SET reserved = reserved - unused.calls
    FROM (SELECT waiver_id, sum(calls) AS calls FROM ended GROUP BY 1) AS unused
    WHERE id = unused.waiver_id;
END $$;


-- Posts charges against their holds, then releases what is left of the holds in `releases`.
-- Fails as a whole on a charge that was posted before, exceeds its hold or has no open hold.
-- A caller that has the `numbers_for` the charges' names already may give them.
CREATE OR REPLACE FUNCTION settle(batch charges[], releases text[], numbers jsonb DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    covered bigint;
    has_waivers boolean;
BEGIN
    IF cardinality(batch) + cardinality(releases) = 0 THEN
        RETURN;
    ELSIF numbers IS NULL THEN
        numbers := numbers_for(ARRAY(
            SELECT unnest(ARRAY[payer_id, payee_id, key_id, listing_id, capability_id])
            FROM unnest(batch)
        ));
    END IF;
    PERFORM lock_wallets(ARRAY(
        SELECT owner_id FROM holds WHERE id = ANY(releases || ARRAY(SELECT hold_id FROM unnest(batch)))
    ));
    INSERT INTO charge_rows (entry_id, charged_at, base, overage, cut, payer_number, payee_number,
                             key_number, listing_number, capability_number, take_basis_points,
                             id, hold_id, waiver_id)
    SELECT nextval('entries_id_seq'), charged_at, base, overage, cut,
           numbers[payer_id]::integer, numbers[payee_id]::integer, numbers[key_id]::integer,
           numbers[listing_id]::integer, numbers[capability_id]::integer, take_basis_points,
           id, nullif(hold_id, hold_of(id)), waiver_id
    FROM unnest(batch);

    WITH drawn AS (
        SELECT hold_id, min(payer_id) AS payer_id, count(base) AS charges,
               coalesce(sum(base + overage), 0)::bigint AS amount, bool_or(base IS NULL) AS releasing
        FROM (
            SELECT hold_id, payer_id, base, overage FROM unnest(batch)
            UNION ALL SELECT unnest(releases), NULL, NULL, NULL
        ) AS asked
        GROUP BY 1
    ), removed AS (
        -- A hold that would be overspent is left for the update, whose constraint refuses it.
        DELETE FROM holds USING drawn
        WHERE id = drawn.hold_id AND releasing AND budget_ids IS NULL
          AND owner_id = coalesce(drawn.payer_id, owner_id) AND spent + drawn.amount <= holds.amount
        RETURNING id, owner_id, budget_ids, drawn.charges, drawn.amount, holds.amount - spent AS freed
    ), kept AS (
        UPDATE holds
        SET spent = spent + drawn.amount, released_at = CASE WHEN releasing THEN now() END
        FROM drawn
        WHERE id = drawn.hold_id AND released_at IS NULL AND id NOT IN (SELECT id FROM removed)
          AND owner_id = coalesce(drawn.payer_id, owner_id)
        RETURNING id, owner_id, budget_ids, drawn.charges, drawn.amount,
                  drawn.amount + CASE WHEN releasing THEN holds.amount - spent ELSE 0 END AS freed
    ), changed AS (
        TABLE removed UNION ALL TABLE kept
    ), wallets_changed AS (
        UPDATE wallets SET held = held - total.freed
        FROM (SELECT owner_id, sum(freed) AS freed FROM changed GROUP BY 1) AS total
        WHERE wallets.owner_id = total.owner_id
    ), budgets_changed AS (
        UPDATE budgets SET held = held - total.freed, spent = spent + total.amount
        FROM (
            SELECT budget_id, sum(freed) AS freed, sum(amount) AS amount
            FROM changed, unnest(budget_ids) AS budget_id WHERE budget_ids IS NOT NULL GROUP BY 1
        ) AS total
        WHERE budgets.id = total.budget_id
    )
    SELECT coalesce(sum(charges), 0),
           EXISTS (SELECT FROM reservations WHERE hold_id = ANY(releases))
           OR EXISTS (SELECT FROM unnest(batch) WHERE waiver_id IS NOT NULL)
    INTO covered, has_waivers FROM changed;
    IF covered <> cardinality(batch) THEN
        RAISE check_violation USING MESSAGE = 'a charge has no open hold of its payer';
    END IF;
    IF has_waivers THEN
        PERFORM settle_waivers(batch, releases);
    END IF;

    PERFORM add_to_books(ARRAY(
        SELECT (NULL, part.kind, id, payer_id, 'wallet', part.owner_id, part.book, part.amount,
                charged_at)::entries
        FROM unnest(batch), LATERAL (VALUES
            ('fee', payee_id, 'earnings', base + overage - cut), ('cut', 'platform', 'revenue', cut)
        ) AS part (kind, owner_id, book, amount)
    ));
END $$;
