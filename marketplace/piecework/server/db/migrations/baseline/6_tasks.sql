-- Tasks, their attempts, and what they leave behind.

CREATE TABLE leases (
    process_id text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

CREATE TABLE quotes (
    id text PRIMARY KEY,
    account_id text NOT NULL,
    proposal bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX quotes_by_account ON quotes (account_id, expires_at);
CREATE INDEX quotes_by_expiry ON quotes (expires_at);

CREATE TABLE tasks (
    id text PRIMARY KEY,
    account_id text NOT NULL,
    key_id text NOT NULL,
    idempotency_key text,
    request_digest text,
    quote_id text,
    trace_id text NOT NULL,
    hired_by text,
    status text NOT NULL,
    owner text,
    revision integer NOT NULL,
    adoptions smallint NOT NULL DEFAULT '0',
    cancel_requested boolean NOT NULL DEFAULT false,
    "order" bytea NOT NULL,
    state bytea NOT NULL,
    created_at timestamptz NOT NULL,
    finished_at timestamptz
);
CREATE INDEX tasks_by_account ON tasks (account_id, id);
CREATE UNIQUE INDEX tasks_by_idempotency_key ON tasks (account_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_quote ON tasks (quote_id) WHERE quote_id IS NOT NULL;
CREATE INDEX tasks_hired ON tasks (trace_id) WHERE trace_id <> id;
CREATE INDEX tasks_unfinished ON tasks (owner) WHERE finished_at IS NULL;

CREATE TABLE attempts (
    task_id text NOT NULL,
    id text NOT NULL,
    step_id text NOT NULL,
    seller_id text NOT NULL,
    version_id text NOT NULL,
    capability_id text NOT NULL,
    outcome text NOT NULL,
    elapsed_ms integer NOT NULL,
    tool_calls integer NOT NULL,
    charged bigint NOT NULL,
    diagnosis text,
    input bytea NOT NULL,
    output bytea,
    started_at timestamptz NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX attempts_by_seller ON attempts (seller_id, id);

CREATE TABLE replies (
    step_id text NOT NULL,
    round smallint NOT NULL,
    reply bytea NOT NULL,
    PRIMARY KEY (step_id, round)
);

CREATE TABLE failed_undos (
    id text PRIMARY KEY,
    task_id text NOT NULL,
    agent text NOT NULL,
    failed_at timestamptz NOT NULL,
    resolved_at timestamptz
);

CREATE TABLE ratings (
    task_id text PRIMARY KEY,
    stars smallint NOT NULL,
    rated_at timestamptz NOT NULL,
    CONSTRAINT ratings_have_one_to_five_stars CHECK (stars BETWEEN 1 AND 5)
);

CREATE TABLE contests (
    id text PRIMARY KEY,
    task_id text NOT NULL UNIQUE,
    account_id text NOT NULL REFERENCES accounts (id),
    reason text NOT NULL,
    charged bigint NOT NULL,
    status text NOT NULL,
    opened_at timestamptz NOT NULL,
    decision text,
    refunded bigint,
    decided_at timestamptz
);
CREATE INDEX contests_by_account ON contests (account_id, id);

CREATE TABLE files (
    id text PRIMARY KEY,
    account_id text NOT NULL,
    status text NOT NULL,
    task_id text,
    step_id text,
    name text NOT NULL,
    media_type text NOT NULL,
    size bigint NOT NULL,
    sha256 text,
    created_at timestamptz NOT NULL,
    expires_at timestamptz
);
CREATE INDEX files_by_account ON files (account_id, id);
CREATE INDEX files_by_expiry ON files (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE conversations (
    id text PRIMARY KEY,
    customer_id text NOT NULL,
    name text NOT NULL,
    listing_id text NOT NULL,
    capabilities text[] NOT NULL,
    state bytea,
    used_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX conversations_by_name ON conversations (customer_id, name, listing_id);
CREATE INDEX conversations_by_use ON conversations (customer_id, used_at);

CREATE TABLE notes (
    id text PRIMARY KEY,
    customer_id text NOT NULL,
    keeper text NOT NULL,
    kind text NOT NULL,
    task_id text NOT NULL,
    conversation text,
    content bytea NOT NULL,
    digest text NOT NULL,
    terms tsvector NOT NULL,
    embedding real[],
    space text,
    embed_at timestamptz,
    created_at timestamptz NOT NULL
);
CREATE INDEX notes_by_keeper ON notes (customer_id, keeper, id, digest);
CREATE INDEX notes_to_embed ON notes (embed_at) WHERE embed_at IS NOT NULL;

CREATE TABLE experiences (
    account_id text PRIMARY KEY,
    experience bytea NOT NULL
);

CREATE TABLE attempt_sums (
    listing_id text NOT NULL,
    starts_at timestamptz NOT NULL,
    outcome text NOT NULL,
    band smallint NOT NULL,
    attempts bigint NOT NULL,
    elapsed_ms bigint NOT NULL,
    first_id text NOT NULL,
    last_id text NOT NULL,
    PRIMARY KEY (listing_id, starts_at, outcome, band)
);

CREATE TABLE attempts_summed (
    sole boolean PRIMARY KEY,
    through text NOT NULL,
    unfinished text[] NOT NULL,
    CONSTRAINT attempts_summed_has_one_row CHECK (sole)
);
INSERT INTO attempts_summed VALUES (true, '', '{}');
