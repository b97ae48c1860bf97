"""The ledger's tables. Every amount is in micro-units, and each invariant is also a constraint."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

metadata = MetaData()
#: Views are declared apart, as Alembic would take them for tables.
views = MetaData()

#: A budget is low once four fifths of it are spent.
BUDGET_ALERT_DUE = (
    "(has_refused AND NOT told_refused) OR (spent > 0 AND spent * 5 >= amount * 4 AND NOT told_low)"
)

#: A number for each id that the growing tables repeat, such as an account's. None is ever changed.
names = Table(
    "names",
    metadata,
    Column("number", Integer, Identity(), primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

#: The ledger. An entry has two sides, so it cannot be unbalanced. None is ever changed. A charge's
#: fee and cut follow from its own row, and only the view `all_entries` lists them.
entries = Table(
    "entries",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("kind", Text, nullable=False),
    Column("reference", Text, nullable=False),
    Column("from_owner", Text, nullable=False),
    Column("from_book", Text, nullable=False),
    Column("to_owner", Text, nullable=False),
    Column("to_book", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("posted_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("amount > 0", name="entries_move_money"),
    Index("entries_once", "kind", "reference", unique=True),
    Index("entries_by_source", "from_owner", "posted_at"),
    Index("entries_by_target", "to_owner", "posted_at"),
)

#: The sum of each wallet's entries. Only these can be overdrawn, so only these are locked.
wallets = Table(
    "wallets",
    metadata,
    Column("owner_id", Text, primary_key=True),
    Column("balance", BigInteger, nullable=False, server_default="0"),
    Column("held", BigInteger, nullable=False, server_default="0"),
    #: How far it may be in debt. Only money that is taken back from outside raises this.
    Column("overdraft", BigInteger, nullable=False, server_default="0"),
    #: The platform's cut of what it has paid, less refunds, and the compensation that it has had.
    Column("cut", BigInteger, nullable=False, server_default="0"),
    Column("compensated", BigInteger, nullable=False, server_default="0"),
    CheckConstraint("held BETWEEN 0 AND balance + overdraft", name="wallets_cover_their_holds"),
)

#: The sums of all other books, in shards so that processes do not queue for the platform's row.
tallies = Table(
    "tallies",
    metadata,
    Column("owner_id", Text, primary_key=True),
    Column("book", Text, primary_key=True),
    Column("shard", SmallInteger, primary_key=True),
    Column("amount", BigInteger, nullable=False),
)

#: Money set aside in a wallet. Charges draw on it, and its release frees the rest. A released
#: hold is kept only if it counted against a budget.
holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("spent", BigInteger, nullable=False),
    Column("released_at", DateTime(timezone=True)),
    #: The rows of `budgets` that it counts against. Null if there are none.
    Column("budget_ids", ARRAY(Text)),
    CheckConstraint("spent BETWEEN 0 AND amount", name="holds_cover_their_charges"),
)

#: How `charges` are stored. At most one for each step, because its id is the step's.
charge_rows = Table(
    "charge_rows",
    metadata,
    #: Its place in the ledger, drawn from the sequence of `entries`.
    Column("entry_id", BigInteger, nullable=False),
    Column("charged_at", DateTime(timezone=True), nullable=False),
    Column("base", BigInteger, nullable=False),
    Column("overage", BigInteger, nullable=False),
    Column("cut", BigInteger, nullable=False),
    Column("payer_number", Integer, nullable=False),
    Column("payee_number", Integer, nullable=False),
    Column("key_number", Integer, nullable=False),
    Column("listing_number", Integer, nullable=False),
    Column("capability_number", Integer, nullable=False),
    Column("take_basis_points", SmallInteger, nullable=False),
    Column("id", Text, primary_key=True),
    #: Null where the SQL function `hold_of` gives it.
    Column("hold_id", Text),
    Column("waiver_id", Text),
    Index("charges_in_order", "entry_id"),
    Index("charges_by_payer", "payer_number", "charged_at"),
    Index("charges_by_payee", "payee_number", "charged_at"),
    CheckConstraint("waiver_id IS NULL OR base = 0", name="charges_waive_their_base"),
    CheckConstraint("base >= 0 AND overage >= 0", name="charges_are_not_negative"),
    CheckConstraint("take_basis_points BETWEEN 0 AND 10000", name="charges_have_a_rate"),
    CheckConstraint(
        "cut = div((base + overage)::numeric * take_basis_points, 10000)",
        name="charges_are_split_by_their_rate",
    ),
)

#: To get an account's charges in the order of an index, compare its `number_of`, not its id.
charges = Table(
    "charges",
    views,
    Column("id", Text, primary_key=True),
    Column("hold_id", Text),
    Column("payer_id", Text),
    Column("payee_id", Text),
    Column("base", BigInteger),
    Column("overage", BigInteger),
    Column("take_basis_points", SmallInteger),
    Column("cut", BigInteger),
    Column("charged_at", DateTime(timezone=True)),
    Column("key_id", Text),
    Column("listing_id", Text),
    Column("capability_id", Text),
    #: The waiver that covered its base fee.
    Column("waiver_id", Text),
    Column("entry_id", BigInteger),
    Column("payer_number", Integer),
    Column("payee_number", Integer),
)

#: A month whose books were found sound, and from which an audit may start. See `seals.py`.
seals = Table(
    "seals",
    metadata,
    Column("ends_at", DateTime(timezone=True), primary_key=True),
    #: It sums the charges whose `entry_id` is above `after`, up to `through`.
    Column("after", BigInteger, nullable=False),
    Column("through", BigInteger, nullable=False, unique=True),
    #: The holds with lower ids had ended, and no charge of any other is sealed.
    Column("first_hold_id", Text, nullable=False),
    UniqueConstraint("after", name="seals_do_not_fork"),
    CheckConstraint("after < through", name="seals_advance"),
)

#: What a seal's charges added to each book, and how many of each waiver's calls they used.
sealed_sums = Table(
    "sealed_sums",
    metadata,
    Column("through", BigInteger, primary_key=True),
    Column("owner_id", Text, primary_key=True),
    Column("book", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("amount", BigInteger, nullable=False),
)

#: Money that the operator granted, and why.
credits = Table(
    "credits",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("granted_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("amount > 0", name="credits_are_positive"),
)

#: Credit that the operator took back, and why.
debits = Table(
    "debits",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("taken_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("amount > 0", name="debits_are_positive"),
)

#: What an account left to the platform when it closed, from its wallet or its earnings.
forfeits = Table(
    "forfeits",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("book", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    CheckConstraint("amount > 0", name="forfeits_are_positive"),
)

#: What a customer got back for a step that failed. Its id is the step's.
compensations = Table(
    "compensations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hold_id", Text, nullable=False),
    Column("owner_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("paid_at", DateTime(timezone=True), nullable=False),
    CheckConstraint("amount > 0", name="compensations_are_positive"),
)

#: What a seller owes a checker for one verdict. It is paid once a charge has covered it.
checker_fees = Table(
    "checker_fees",
    metadata,
    Column("id", Text, primary_key=True),
    Column("step_id", Text, nullable=False),
    #: The listing whose result was checked, and the account that ordered the result.
    Column("listing_id", Text, nullable=False),
    Column("customer_id", Text, nullable=False),
    Column("payer_id", Text, nullable=False),
    Column("payee_id", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("checked_at", DateTime(timezone=True), nullable=False),
    Column("was_refused", Boolean, nullable=False),
    Column("is_covered", Boolean, nullable=False, server_default=false()),
    Column("paid_at", DateTime(timezone=True)),
    CheckConstraint("amount >= 0", name="checker_fees_are_not_negative"),
    CheckConstraint("is_covered OR paid_at IS NULL", name="checker_fees_wait_for_a_sale"),
    Index(
        "checker_fees_owed", "listing_id", "customer_id", postgresql_where=text("NOT is_covered")
    ),
    Index("checker_fees_due", "id", postgresql_where=text("is_covered AND paid_at IS NULL")),
)

#: One row: the judge's verdicts so far, at their stated cost. That is paid outside the ledger.
judge_spending = Table("judge_spending", metadata, Column("spent", BigInteger, nullable=False))

#: What one key or one label may spend in one day, month or lifetime. Its wallet's lock guards it.
budgets = Table(
    "budgets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("key_id", Text),
    Column("amount", BigInteger, nullable=False),
    Column("spent", BigInteger, nullable=False, server_default="0"),
    Column("held", BigInteger, nullable=False, server_default="0"),
    Column("has_refused", Boolean, nullable=False, server_default=false()),
    #: Which of its two alerts have been sent.
    Column("told_low", Boolean, nullable=False, server_default=false()),
    Column("told_refused", Boolean, nullable=False, server_default=false()),
    #: Set in place of `key_id` for a label's budget.
    Column("label_key", Text),
    Column("label_value", Text),
    Column("period", Text),
    Index("budgets_with_news", "id", postgresql_where=text(BUDGET_ALERT_DUE)),
    CheckConstraint("held >= 0 AND spent BETWEEN 0 AND amount - held", name="budgets_hold"),
)

#: The budgets that accounts have set by label. The wallet's lock guards them.
label_budgets = Table(
    "label_budgets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("key", Text, nullable=False),
    #: Null for the default, which each value of the key has unless it has its own.
    Column("value", Text),
    Column("amount", BigInteger, nullable=False),
    Column("period", Text, nullable=False),
    Index("label_budgets_by_label", "owner_id", "key", "value", unique=True),
)

#: The period that a key's budget was in when its account last changed its time zone.
kept_periods = Table(
    "kept_periods",
    metadata,
    Column("key_id", Text, primary_key=True),
    Column("label", Text, nullable=False),
    Column("ends_at", DateTime(timezone=True), nullable=False),
)

#: Calls to one listing without their base fee, or free. The wallet's lock guards it.
waivers = Table(
    "waivers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", Text, nullable=False),
    Column("listing_id", Text, nullable=False),
    Column("calls", BigInteger, nullable=False),
    Column("used", BigInteger, nullable=False, server_default="0"),
    Column("reserved", BigInteger, nullable=False, server_default="0"),
    #: By capability id, the prices whose overage rates hold for these calls.
    Column("prices", LargeBinary, nullable=False),
    #: The platform's cut of its price, which may be refunded until it ends.
    Column("cut", BigInteger, nullable=False),
    Column("starts_at", DateTime(timezone=True), nullable=False),
    Column("ends_at", DateTime(timezone=True), nullable=False),
    Index("waivers_by_owner", "owner_id", "ends_at"),
    CheckConstraint("reserved >= 0 AND used BETWEEN 0 AND calls - reserved", name="waivers_hold"),
)

#: Calls of a waiver that an open hold has set aside and not yet used.
reservations = Table(
    "reservations",
    metadata,
    Column("hold_id", Text, primary_key=True),
    Column("waiver_id", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    CheckConstraint("calls >= 0", name="reservations_cover_their_calls"),
)
