-- The marketplace itself, its accounts, and how they sign in and are told of events.

CREATE TABLE deployment (
    sole boolean DEFAULT true PRIMARY KEY,
    id text NOT NULL,
    currency text NOT NULL,
    secret bytea NOT NULL,
    revision bigint NOT NULL DEFAULT '0',
    sign_up_closed boolean NOT NULL DEFAULT false,
    CONSTRAINT deployment_has_one_row CHECK (sole)
);

CREATE TABLE changes (
    kind text NOT NULL,
    id text NOT NULL,
    revision bigint NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX ix_changes_revision ON changes (revision);

CREATE TABLE accounts (
    id text PRIMARY KEY,
    name text NOT NULL UNIQUE,
    operator boolean NOT NULL DEFAULT false,
    admitted boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL,
    suspension text,
    time_zone text NOT NULL DEFAULT 'UTC',
    take_basis_points integer,
    subscriber boolean NOT NULL DEFAULT false,
    low_balance bigint,
    told_of_low_balance boolean NOT NULL DEFAULT false
);
CREATE INDEX accounts_with_low_balance ON accounts (id) WHERE low_balance IS NOT NULL;

CREATE TABLE api_keys (
    id text PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    name text NOT NULL,
    digest bytea NOT NULL UNIQUE,
    scopes text[] NOT NULL,
    created_at timestamptz NOT NULL,
    revoked_at timestamptz,
    budget_amount bigint,
    budget_period text
);
CREATE INDEX api_keys_by_account ON api_keys (account_id, id);

CREATE TABLE logins (
    account_id text PRIMARY KEY REFERENCES accounts (id),
    password_hash text,
    email text
);

CREATE TABLE sessions (
    digest bytea PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    trusted_until timestamptz,
    expires_at timestamptz NOT NULL
);
CREATE INDEX sessions_by_account ON sessions (account_id);

CREATE TABLE sign_in_links (
    digest bytea PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    expires_at timestamptz NOT NULL
);

CREATE TABLE throttles (
    subject text PRIMARY KEY,
    tries integer NOT NULL,
    resets_at timestamptz NOT NULL
);

CREATE TABLE webhooks (
    id text PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    url text NOT NULL,
    events text[],
    secret text NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE INDEX webhooks_by_account ON webhooks (account_id, id);

CREATE TABLE deliveries (
    webhook_id text NOT NULL,
    id text NOT NULL,
    event text NOT NULL,
    body bytea,
    status text NOT NULL,
    tries integer NOT NULL,
    http_status integer,
    error text,
    created_at timestamptz NOT NULL,
    due_at timestamptz,
    PRIMARY KEY (webhook_id, id)
);
CREATE INDEX deliveries_by_age ON deliveries (created_at);
CREATE INDEX deliveries_due ON deliveries (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_due_by_webhook ON deliveries (webhook_id, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE decisions (
    id text PRIMARY KEY,
    action text NOT NULL,
    subject text NOT NULL,
    reason text,
    key_id text NOT NULL,
    at timestamptz NOT NULL
);

CREATE TABLE allowances (
    kind text NOT NULL,
    owner text NOT NULL,
    day date NOT NULL,
    used integer NOT NULL,
    PRIMARY KEY (kind, owner)
);
