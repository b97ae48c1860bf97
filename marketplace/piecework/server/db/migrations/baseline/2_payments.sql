-- Money in by card, and out to sellers.

CREATE TABLE topups (
    id text PRIMARY KEY,
    owner_id text NOT NULL,
    idempotency_key text,
    amount bigint NOT NULL,
    currency text NOT NULL,
    livemode boolean NOT NULL,
    session_id text NOT NULL,
    url text,
    payment_id text,
    status text NOT NULL,
    created_at timestamptz NOT NULL,
    paid_at timestamptz,
    compared_at timestamptz,
    CONSTRAINT topups_are_dated CHECK ((status = 'paid') = (paid_at IS NOT NULL)),
    CONSTRAINT topups_are_positive CHECK (amount > 0)
);
CREATE INDEX topups_by_owner ON topups (owner_id, id);
CREATE UNIQUE INDEX topups_by_payment ON topups (payment_id);
CREATE UNIQUE INDEX topups_by_session ON topups (session_id);
CREATE UNIQUE INDEX topups_once ON topups (owner_id, idempotency_key);

CREATE TABLE card_refunds (
    id text PRIMARY KEY,
    topup_id text NOT NULL REFERENCES topups (id),
    idempotency_key text,
    amount bigint NOT NULL,
    status text NOT NULL,
    stripe_id text,
    created_at timestamptz NOT NULL,
    sent_at timestamptz,
    CONSTRAINT card_refunds_are_positive CHECK (amount > 0)
);
CREATE UNIQUE INDEX card_refunds_by_stripe_id ON card_refunds (stripe_id);
CREATE UNIQUE INDEX card_refunds_once ON card_refunds (topup_id, idempotency_key);
CREATE INDEX card_refunds_sending ON card_refunds (sent_at) WHERE status = 'sending';

CREATE TABLE card_movements (
    id text NOT NULL,
    kind text NOT NULL,
    topup_id text NOT NULL REFERENCES topups (id),
    amount bigint NOT NULL,
    PRIMARY KEY (id, kind),
    CONSTRAINT card_movements_are_positive CHECK (amount > 0)
);
CREATE INDEX card_movements_by_topup ON card_movements (topup_id);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON card_movements
    EXECUTE FUNCTION refuse_change();

CREATE TABLE stripe_events (
    id text PRIMARY KEY,
    type text NOT NULL,
    livemode boolean NOT NULL,
    object_id text,
    payment_id text,
    account text,
    received_at timestamptz NOT NULL,
    tries integer NOT NULL,
    due_at timestamptz,
    error text
);
CREATE INDEX stripe_events_by_age ON stripe_events (received_at);
CREATE INDEX stripe_events_due ON stripe_events (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE stripe_mode (
    sole boolean PRIMARY KEY,
    livemode boolean NOT NULL,
    CONSTRAINT stripe_mode_has_one_row CHECK (sole)
);

CREATE TABLE reconciliations (
    name text PRIMARY KEY,
    due_at timestamptz NOT NULL
);

CREATE TABLE payouts (
    id text PRIMARY KEY,
    owner_id text NOT NULL,
    status text NOT NULL,
    amount bigint NOT NULL,
    carried_in bigint NOT NULL,
    earned bigint NOT NULL,
    returned bigint NOT NULL DEFAULT '0',
    earned_until timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    destination text,
    reference text,
    request_key text,
    period text,
    error text,
    unanswered integer NOT NULL DEFAULT 0,
    doubted_since timestamptz,
    next_try_at timestamptz,
    CONSTRAINT payouts_are_followed_up CHECK ((status = 'pending') = (next_try_at IS NOT NULL)),
    CONSTRAINT payouts_are_positive CHECK (amount > 0),
    CONSTRAINT payouts_cover_their_returns CHECK (returned BETWEEN 0 AND amount),
    CONSTRAINT payouts_name_their_payment CHECK ((status = 'paid') = (reference IS NOT NULL))
);
CREATE INDEX payouts_by_owner ON payouts (owner_id, id);
CREATE UNIQUE INDEX payouts_once_a_payment ON payouts (reference, owner_id);
CREATE UNIQUE INDEX payouts_once_a_period ON payouts (period, owner_id);
CREATE UNIQUE INDEX payouts_once_a_request ON payouts (request_key);
CREATE INDEX payouts_to_follow_up ON payouts (next_try_at) WHERE next_try_at IS NOT NULL;

CREATE TABLE payout_items (
    payout_id text NOT NULL,
    "position" bigint NOT NULL,
    kind text NOT NULL,
    reference text NOT NULL,
    amount bigint NOT NULL,
    posted_at timestamptz NOT NULL,
    is_released boolean NOT NULL DEFAULT false,
    PRIMARY KEY (payout_id, "position")
);
CREATE UNIQUE INDEX payout_items_once ON payout_items (reference, kind) WHERE NOT is_released;

CREATE TABLE payout_returns (
    id text PRIMARY KEY,
    payout_id text NOT NULL,
    owner_id text NOT NULL,
    amount bigint NOT NULL,
    reason text NOT NULL,
    returned_at timestamptz NOT NULL,
    CONSTRAINT payout_returns_are_positive CHECK (amount > 0)
);
CREATE INDEX payout_returns_by_owner ON payout_returns (owner_id);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON payout_returns
    EXECUTE FUNCTION refuse_change();

CREATE TABLE payout_periods (
    name text PRIMARY KEY,
    next_try_at timestamptz
);

CREATE TABLE recipients (
    owner_id text PRIMARY KEY,
    id text NOT NULL,
    email text NOT NULL,
    country text NOT NULL,
    stripe_id text,
    status text NOT NULL,
    checked_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX recipients_by_stripe_id ON recipients (stripe_id);
