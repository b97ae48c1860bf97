-- Subscriptions and statements.

CREATE TABLE plans (
    id text PRIMARY KEY,
    seller_id text NOT NULL,
    listing_id text NOT NULL,
    name text NOT NULL,
    price bigint NOT NULL,
    included_calls bigint NOT NULL,
    created_at timestamptz NOT NULL,
    retired_at timestamptz,
    CONSTRAINT plans_sell_something CHECK (price >= 0 AND included_calls > 0)
);
CREATE INDEX plans_by_listing ON plans (listing_id, id);

CREATE TABLE subscriptions (
    id text PRIMARY KEY,
    owner_id text NOT NULL,
    listing_id text NOT NULL,
    status text NOT NULL,
    reason text,
    is_cancelled boolean NOT NULL DEFAULT false,
    plan_id text NOT NULL REFERENCES plans (id),
    anchor_at timestamptz NOT NULL,
    time_zone text NOT NULL,
    period_id text NOT NULL,
    paid_until timestamptz NOT NULL,
    away_at timestamptz,
    created_at timestamptz NOT NULL
);
CREATE INDEX subscriptions_by_end ON subscriptions (paid_until) WHERE status <> 'ended';
CREATE INDEX subscriptions_by_owner ON subscriptions (owner_id, id);
CREATE UNIQUE INDEX subscriptions_once ON subscriptions (owner_id, listing_id)
    WHERE status <> 'ended';

CREATE TABLE periods (
    id text PRIMARY KEY,
    subscription_id text NOT NULL REFERENCES subscriptions (id),
    plan_id text NOT NULL REFERENCES plans (id),
    payer_id text NOT NULL,
    payee_id text NOT NULL,
    price bigint NOT NULL,
    take_basis_points integer NOT NULL,
    cut bigint NOT NULL,
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL,
    UNIQUE (subscription_id, starts_at),
    CONSTRAINT periods_are_split_by_their_rate
        CHECK (cut = div(price::numeric * take_basis_points, 10000))
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON periods
    EXECUTE FUNCTION refuse_change();

CREATE TABLE period_refunds (
    id text PRIMARY KEY,
    period_id text NOT NULL REFERENCES periods (id),
    left_before bigint NOT NULL,
    amount bigint NOT NULL,
    cut bigint NOT NULL,
    refunded_at timestamptz NOT NULL,
    UNIQUE (period_id, left_before),
    CONSTRAINT period_refunds_fit CHECK (amount BETWEEN 1 AND left_before)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON period_refunds
    EXECUTE FUNCTION refuse_change();

CREATE TABLE absences (
    period_id text NOT NULL REFERENCES periods (id),
    day integer NOT NULL,
    seconds integer NOT NULL,
    PRIMARY KEY (period_id, day)
);

CREATE TABLE summed (
    sole boolean PRIMARY KEY,
    through bigint NOT NULL,
    CONSTRAINT summed_has_one_row CHECK (sole)
);
INSERT INTO summed VALUES (true, 0);

CREATE TABLE entry_sums (
    owner_id text NOT NULL,
    book text NOT NULL,
    kind text NOT NULL,
    starts_at timestamptz NOT NULL,
    entries bigint NOT NULL,
    amount bigint NOT NULL,
    PRIMARY KEY (owner_id, starts_at, book, kind)
);

CREATE TABLE usage_sums (
    owner_id text NOT NULL,
    book text NOT NULL,
    facet text NOT NULL,
    subject text NOT NULL,
    starts_at timestamptz NOT NULL,
    steps bigint NOT NULL,
    base bigint NOT NULL,
    overage bigint NOT NULL,
    cut bigint NOT NULL,
    PRIMARY KEY (owner_id, book, facet, starts_at, subject)
);

CREATE TABLE statements (
    owner_id text NOT NULL,
    book text NOT NULL,
    month text NOT NULL,
    time_zone text NOT NULL,
    number bigint NOT NULL,
    opening_balance bigint NOT NULL,
    closing_balance bigint NOT NULL,
    entries bigint NOT NULL,
    previous_number bigint,
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL,
    closed_at timestamptz NOT NULL,
    contents bytea NOT NULL,
    PRIMARY KEY (owner_id, book, number),
    CONSTRAINT statements_as_links UNIQUE (owner_id, book, number, ends_at, closing_balance),
    CONSTRAINT statements_once_a_month UNIQUE (owner_id, book, month),
    CONSTRAINT statements_chain
        FOREIGN KEY (owner_id, book, previous_number, starts_at, opening_balance) REFERENCES statements(owner_id, book, number, ends_at, closing_balance),
    CONSTRAINT statements_close_once_over CHECK (starts_at < ends_at AND ends_at <= closed_at),
    CONSTRAINT statements_have_no_gaps
        CHECK (number = coalesce(previous_number, 0) + 1 AND (number > 1 OR opening_balance = 0))
);
CREATE INDEX statements_by_end ON statements (ends_at);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON statements
    EXECUTE FUNCTION refuse_change();

CREATE TABLE late_entries (
    owner_id text NOT NULL,
    book text NOT NULL,
    kind text NOT NULL,
    reference text NOT NULL,
    amount bigint NOT NULL,
    number bigint NOT NULL,
    posted_at timestamptz NOT NULL,
    PRIMARY KEY (owner_id, book, kind, reference)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON late_entries
    EXECUTE FUNCTION refuse_change();
