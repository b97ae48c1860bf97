"""Tables of the deployment, accounts, dictionary, catalog, search and imports.

Imports and upstream credentials are keyed by ACCOUNT/NAME, because a listing that waits for its
fields has no id yet.
"""

from sqlalchemy import (
    ARRAY,
    REAL,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    DateTime,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    text,
    true,
)

from piecework.server.db.tables.columns import (
    document,
    flag,
    key,
    link,
    metadata,
    moment,
    sealed,
    words,
)

deployment = Table(
    "deployment",
    metadata,
    Column("sole", Boolean, primary_key=True, server_default=true()),
    words("id"),
    words("currency"),
    #: Signs what one process hands out and another must recognise.
    sealed("secret"),
    #: The secret key, where the servers made it, encrypted with the NATS seed.
    sealed("sealed_key", optional=True),
    #: False until a server has encrypted what the first release stored.
    flag("has_sealed_secrets"),
    #: Counts changes to the market. Its row lock puts them in one order.
    Column("revision", BigInteger, nullable=False, server_default="0"),
    flag("sign_up_closed"),
    CheckConstraint("sole", name="deployment_has_one_row"),
)

#: When each account, key, field and listing last changed, for the processes that cache them.
changes = Table(
    "changes",
    metadata,
    key("kind"),
    key(),
    Column("revision", BigInteger, nullable=False, index=True),
)

accounts = Table(
    "accounts",
    metadata,
    key(),
    Column("name", Text, nullable=False, unique=True),
    flag("operator"),
    flag("admitted"),
    #: The operator's reason, for as long as it is suspended.
    words("suspension", optional=True),
    moment("created_at"),
    Column("time_zone", Text, nullable=False, server_default="UTC"),
    #: The operator's cut of its earnings, where that differs from the setting.
    Column("take_basis_points", Integer),
    #: Whether it has ever had a subscription. No other account's tasks look for waivers.
    flag("subscriber"),
    #: It is told when its balance falls below this, and again only after it has been above.
    Column("low_balance", BigInteger),
    flag("told_of_low_balance"),
    document("task_defaults", optional=True),
    #: A closed account is also suspended, for good.
    moment("closed_at", optional=True),
    Index("accounts_with_low_balance", "id", postgresql_where=text("low_balance IS NOT NULL")),
)

#: The closed accounts whose data has yet to be erased.
erasures = Table(
    "erasures", metadata, link("account_id", "accounts.id", primary_key=True), moment("due_at")
)

api_keys = Table(
    "api_keys",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    link("member_id", "members.id"),
    words("name"),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("scopes", ARRAY(Text), nullable=False),
    moment("created_at"),
    moment("revoked_at", optional=True),
    Column("budget_amount", BigInteger),
    words("budget_period", optional=True),
    #: Whether it has ever been given credentials for NATS.
    flag("serves_agents"),
    #: The key of the same account that made it, by itself or through a web session.
    words("made_by", optional=True),
    #: The last characters of its secret, by which people tell keys apart.
    words("suffix", optional=True),
    moment("expires_at", optional=True),
    moment("last_used_at", optional=True),
    #: A `ConnectedApp`, if it is an OAuth grant. Then only the grant's access tokens can use it.
    document("app", optional=True),
    Index("api_keys_by_account", "account_id", "id"),
    Index(
        "api_keys_by_expiry",
        "expires_at",
        postgresql_where=text("expires_at IS NOT NULL AND revoked_at IS NULL"),
    ),
)

fields = Table(
    "fields",
    metadata,
    key("name"),
    document("definition"),
    words("status"),
    link("proposed_by", "accounts.id"),
    moment("proposed_at"),
    words("reason", optional=True),
    words("replaced_by", optional=True),
)

#: What each capability id takes and gives, as its first public manifest or the operator said.
contracts = Table("contracts", metadata, key("capability_id"), document("terms"))

listings = Table(
    "listings",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    words("name"),
    #: The version that serves, the one that is to follow it, and the one to fall back to.
    words("current_version_id"),
    words("upcoming_version_id", optional=True),
    words("standby_version_id", optional=True),
    Column("canary_percent", SmallInteger),
    #: Who may use it, where a later manifest is narrower than the serving version's own.
    document("access", optional=True),
    flag("paused"),
    words("suspension", optional=True),
    sealed("signing_secret"),
    document("presentation", optional=True),
    #: By capability id, the prices that its seller has set in place of a manifest's.
    document("prices", optional=True),
    #: Set once it is deleted. `name` is then one that no manifest can have.
    words("former_name", optional=True),
    UniqueConstraint("account_id", "name"),
)

#: Since when each listing has been down, if it is, and when its seller was last told so.
outages = Table(
    "outages",
    metadata,
    link("listing_id", "listings.id", primary_key=True),
    moment("since", optional=True),
    moment("told_at", optional=True),
)

icons = Table(
    "icons",
    metadata,
    link("listing_id", "listings.id", primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("png", LargeBinary, nullable=False),
)

#: What a version last answered to each of its own examples that it passed.
example_outputs = Table(
    "example_outputs",
    metadata,
    key("version_id"),
    key("capability_id"),
    Column("example", SmallInteger, primary_key=True),
    document("output"),
    moment("produced_at"),
)

versions = Table(
    "versions",
    metadata,
    key(),
    link("listing_id", "listings.id"),
    words("version"),
    #: Without its agent's address, which is the next column.
    document("manifest"),
    sealed("sealed_url", optional=True),
    moment("published_at"),
    #: Whether it was published when a manifest with no time-out was stored with one of 10 s.
    flag("had_short_default_timeout"),
    #: When it last began to serve, and when it began to take a share.
    moment("live_at", optional=True),
    moment("canary_at", optional=True),
    #: Until then, one process is checking whether it is ready.
    moment("checked_until", optional=True),
    words("withdrawal", optional=True),
    words("reason", optional=True),
    UniqueConstraint("listing_id", "version"),
)

#: When a version's own examples are next run, and how they last did.
example_runs = Table(
    "example_runs",
    metadata,
    key("version_id"),
    moment("due_at"),
    #: The runs in a row that did not pass.
    Column("retries", Integer, nullable=False),
    #: By capability id, the cause of its failure, or null if it passed.
    document("results", optional=True),
)

profiles = Table(
    "profiles",
    metadata,
    key("listing_id"),
    key("capability_id"),
    document("profile"),
    moment("saved_at"),
    Index("profiles_by_time", "saved_at"),
)
field_events = Table(
    "field_events",
    metadata,
    link("field", "fields.name", primary_key=True),
    key(),
    #: The proposer, for what happened before approval. Only they and the operator see that.
    words("private_to", optional=True),
    document("event"),
)

#: The names whose proposal was withdrawn or displaced. A reviewer may have read the earlier one.
replaced_proposals = Table("replaced_proposals", metadata, key("name"), moment("replaced_at"))

#: The first words of capability ids, with "_" for "-". One with no account is open to everyone.
id_prefixes = Table(
    "id_prefixes", metadata, key("prefix"), Column("account_id", Text, ForeignKey("accounts.id"))
)

#: What an id means for one account's listings that cannot set its shared contract.
own_contracts = Table(
    "own_contracts",
    metadata,
    key("capability_id"),
    link("account_id", "accounts.id", primary_key=True),
    document("terms"),
    moment("since"),
    flag("came_first"),
)
#: How often each owner has used one kind of daily quota, on the last day that it did.
allowances = Table(
    "allowances",
    metadata,
    key("kind"),
    key("owner"),
    Column("day", Date, nullable=False),
    Column("used", Integer, nullable=False),
)

#: A plain array, so that the table can exist in a database without pgvector.
search_vectors = Table(
    "search_vectors",
    metadata,
    #: The digests of the model's name and of the text.
    key("model"),
    key("digest"),
    Column("vector", ARRAY(REAL), nullable=False),
    moment("embedded_at"),
)
#: Each listing's latest import.
imports = Table(
    "imports",
    metadata,
    key("listing"),
    link("account_id", "accounts.id"),
    words("version"),
    words("status"),
    words("problem", optional=True),
    #: For an import that an earlier release left waiting, the version that was then current.
    words("replaces_version_id", optional=True),
    #: These two are encrypted, since they hold the agent's address.
    document("manifest"),
    document("baseline"),
    #: The fields that such an import waited for. Only `imports/upgrade.py` reads either.
    document("awaited"),
    moment("imported_at"),
    Index("imports_by_account", "account_id"),
    Index("imports_not_live", "listing", postgresql_where=text("status <> 'live'")),
)

upstream_credentials = Table(
    "upstream_credentials",
    metadata,
    key("listing"),
    key("origin"),
    Column("sealed", LargeBinary, nullable=False),
    moment("set_at"),
    #: Capabilities that overwrite or delete, and were imported before that needed --include.
    Column("withheld", ARRAY(Text), nullable=False, server_default=text("'{}'")),
)
#: A listing's attempts by the hour in which they began.
attempt_sums = Table(
    "attempt_sums",
    metadata,
    key("listing_id"),
    Column("starts_at", DateTime(timezone=True), primary_key=True),
    key("outcome"),
    #: Verified attempts that took about as long share a band. All others are in band 0.
    Column("band", SmallInteger, primary_key=True),
    Column("attempts", BigInteger, nullable=False),
    Column("elapsed_ms", BigInteger, nullable=False),
    #: Where to look for them among the seller's attempts, which have no index by listing.
    words("first_id"),
    words("last_id"),
)

#: The sums hold the attempts of every task up to `through`, but for those in `unfinished`.
attempts_summed = Table(
    "attempts_summed",
    metadata,
    Column("sole", Boolean, primary_key=True),
    words("through"),
    Column("unfinished", ARRAY(Text), nullable=False),
    CheckConstraint("sole", name="attempts_summed_has_one_row"),
)

import_reviews = Table(
    "import_reviews",
    metadata,
    key(),
    link("account_id", "accounts.id"),
    #: Without its document and its credential, which are the next two. All four are encrypted.
    document("request"),
    document("document", optional=True),
    Column("sealed", LargeBinary),
    document("draft"),
    moment("expires_at"),
    Index("import_reviews_by_account", "account_id", "id"),
)
