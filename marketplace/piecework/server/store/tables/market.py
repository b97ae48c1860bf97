"""Accounts, the dictionary and the catalog."""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    text,
    true,
)

from piecework.server.store.tables.columns import (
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

#: When each account, key, field and listing last changed, for the processes that mirror them.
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
    Index("accounts_with_low_balance", "id", postgresql_where=text("low_balance IS NOT NULL")),
)

api_keys = Table(
    "api_keys",
    metadata,
    key(),
    link("account_id", "accounts.id"),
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
    Index("api_keys_by_account", "account_id", "id"),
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
    words("current_version_id"),
    flag("paused"),
    words("suspension", optional=True),
    sealed("signing_secret"),
    UniqueConstraint("account_id", "name"),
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
    UniqueConstraint("listing_id", "version"),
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
