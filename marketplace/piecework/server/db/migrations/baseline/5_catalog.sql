-- The dictionary, the listings and their imports.

CREATE TABLE fields (
    name text PRIMARY KEY,
    definition bytea NOT NULL,
    status text NOT NULL,
    proposed_by text NOT NULL REFERENCES accounts (id),
    proposed_at timestamptz NOT NULL,
    reason text,
    replaced_by text
);

CREATE TABLE field_events (
    field text NOT NULL REFERENCES fields (name),
    id text NOT NULL,
    private_to text,
    event bytea NOT NULL,
    PRIMARY KEY (field, id)
);

CREATE TABLE contracts (
    capability_id text PRIMARY KEY,
    terms bytea NOT NULL
);

CREATE TABLE listings (
    id text PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    name text NOT NULL,
    current_version_id text NOT NULL,
    paused boolean NOT NULL DEFAULT false,
    signing_secret text NOT NULL,
    suspension text,
    UNIQUE (account_id, name)
);

CREATE TABLE versions (
    id text PRIMARY KEY,
    listing_id text NOT NULL REFERENCES listings (id),
    version text NOT NULL,
    manifest bytea NOT NULL,
    published_at timestamptz NOT NULL,
    UNIQUE (listing_id, version)
);

CREATE TABLE profiles (
    listing_id text NOT NULL,
    capability_id text NOT NULL,
    profile bytea NOT NULL,
    saved_at timestamptz NOT NULL,
    PRIMARY KEY (listing_id, capability_id)
);
CREATE INDEX profiles_by_time ON profiles (saved_at);

CREATE TABLE price_rises (
    id text PRIMARY KEY,
    listing_id text NOT NULL REFERENCES listings (id),
    capability_id text NOT NULL,
    old_price bytea NOT NULL,
    new_price bytea NOT NULL,
    effective_at timestamptz NOT NULL,
    is_pending boolean NOT NULL DEFAULT false,
    is_announced boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX price_rises_pending ON price_rises (listing_id, capability_id)
    WHERE is_pending;
CREATE INDEX price_rises_unannounced ON price_rises (id) WHERE NOT is_announced;

CREATE TABLE price_notices (
    account_id text NOT NULL,
    rise_id text NOT NULL REFERENCES price_rises (id),
    PRIMARY KEY (account_id, rise_id)
);

CREATE TABLE search_vectors (
    model text NOT NULL,
    digest text NOT NULL,
    vector real[] NOT NULL,
    embedded_at timestamptz NOT NULL,
    PRIMARY KEY (model, digest)
);

CREATE TABLE imports (
    listing text PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    version text NOT NULL,
    status text NOT NULL,
    problem text,
    replaces_version_id text,
    manifest bytea NOT NULL,
    baseline bytea NOT NULL,
    awaited bytea NOT NULL,
    imported_at timestamptz NOT NULL
);
CREATE INDEX imports_by_account ON imports (account_id);
CREATE INDEX imports_not_live ON imports (listing) WHERE status <> 'live';

CREATE TABLE import_reviews (
    id text PRIMARY KEY,
    account_id text NOT NULL REFERENCES accounts (id),
    request bytea NOT NULL,
    document bytea,
    sealed bytea,
    draft bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX import_reviews_by_account ON import_reviews (account_id, id);

CREATE TABLE upstream_credentials (
    listing text NOT NULL,
    origin text NOT NULL,
    sealed bytea NOT NULL,
    set_at timestamptz NOT NULL,
    PRIMARY KEY (listing, origin)
);
