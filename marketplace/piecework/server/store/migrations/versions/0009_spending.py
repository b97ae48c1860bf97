"""Debts, compensation, budgets and waivers, and what a charge was for."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_NOT_OF_A_CHARGE = sa.text("kind NOT IN ('fee', 'cut')")
_BUDGET_NEWS = sa.text(
    "(has_refused AND NOT told_refused) OR (spent > 0 AND spent * 5 >= amount * 4 AND NOT told_low)"
)
_NAME_THE_CHARGES = """
    UPDATE charges
    SET key_id = tasks.key_id, listing_id = versions.listing_id,
        capability_id = attempts.capability_id
    FROM tasks JOIN attempts ON attempts.task_id = tasks.id
    JOIN versions ON versions.id = attempts.version_id
    WHERE tasks.id = charges.hold_id AND attempts.step_id = charges.id
      AND attempts.seller_id = charges.payee_id AND attempts.outcome IN ('verified', 'cancelled')
"""
_SUM_THE_CUTS = """
    UPDATE wallets SET cut = paid.cut
    FROM (SELECT payer_id, sum(cut) AS cut FROM charges GROUP BY 1) AS paid
    WHERE payer_id = owner_id
"""


def upgrade() -> None:
    _extend_accounts()
    _extend_wallets()
    _extend_entries()
    _extend_charges()
    _create_compensations()
    _create_budgets()
    _create_waivers()
    op.execute("DROP FUNCTION IF EXISTS place_holds(holds[])")
    op.execute("DROP FUNCTION IF EXISTS open_tasks(json, bigint[], bytea[], bytea[])")


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)


def _extend_accounts() -> None:
    op.add_column(
        "accounts", sa.Column("time_zone", sa.Text(), server_default="UTC", nullable=False)
    )
    op.add_column("accounts", sa.Column("take_basis_points", sa.Integer()))
    op.add_column("accounts", _flag("subscriber"))
    op.add_column("accounts", sa.Column("low_balance", sa.BigInteger()))
    op.add_column("accounts", _flag("told_of_low_balance"))
    watching = sa.text("low_balance IS NOT NULL")
    op.create_index("accounts_with_low_balance", "accounts", ["id"], postgresql_where=watching)
    op.add_column("api_keys", sa.Column("budget_amount", sa.BigInteger()))
    op.add_column("api_keys", sa.Column("budget_period", sa.Text()))


def _extend_wallets() -> None:
    for name in ("overdraft", "cut", "compensated"):
        op.add_column("wallets", _count(name))
    op.execute(_SUM_THE_CUTS)
    op.drop_constraint("wallets_cover_their_holds", "wallets")
    op.create_check_constraint(
        "wallets_cover_their_holds", "wallets", "held BETWEEN 0 AND balance + overdraft"
    )


def _extend_entries() -> None:
    for name, columns in (
        ("entries_once", ["kind", "reference"]),
        ("entries_by_source", ["from_owner", "posted_at"]),
        ("entries_by_target", ["to_owner", "posted_at"]),
    ):
        is_unique = name == "entries_once"
        op.create_index(
            name, "entries", columns, unique=is_unique, postgresql_where=_NOT_OF_A_CHARGE
        )


def _extend_charges() -> None:
    names = ("key_id", "listing_id", "capability_id")
    for name in (*names, "waiver_id"):
        op.add_column("charges", sa.Column(name, sa.Text()))
    op.execute("ALTER TABLE charges DISABLE TRIGGER append_only")
    op.execute(_NAME_THE_CHARGES)
    op.execute("ALTER TABLE charges ENABLE TRIGGER append_only")
    for name in names:
        op.alter_column("charges", name, nullable=False)
    op.create_check_constraint(
        "charges_waive_their_base", "charges", "waiver_id IS NULL OR base = 0"
    )
    op.create_index("charges_by_payer", "charges", ["payer_id", "charged_at"])
    op.create_index("charges_by_payee", "charges", ["payee_id", "charged_at"])


def _create_compensations() -> None:
    op.create_table(
        "compensations",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("hold_id", sa.Text(), nullable=False),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("paid_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("amount > 0", name="compensations_are_positive"),
    )
    op.execute(
        "CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON compensations "
        "EXECUTE FUNCTION refuse_change()"
    )


def _create_budgets() -> None:
    op.add_column("holds", sa.Column("budget_id", sa.Text()))
    op.create_table(
        "budgets",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        _count("spent"),
        _count("held"),
        _flag("has_refused"),
        _flag("told_low"),
        _flag("told_refused"),
        sa.CheckConstraint("held >= 0 AND spent BETWEEN 0 AND amount - held", name="budgets_hold"),
    )
    op.create_index("budgets_with_news", "budgets", ["id"], postgresql_where=_BUDGET_NEWS)


def _create_waivers() -> None:
    op.create_table(
        "waivers",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("listing_id", sa.Text(), nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        _count("used"),
        _count("reserved"),
        sa.Column("prices", sa.LargeBinary(), nullable=False),
        sa.Column("cut", sa.BigInteger(), nullable=False),
        sa.Column("starts_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ends_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint(
            "reserved >= 0 AND used BETWEEN 0 AND calls - reserved", name="waivers_hold"
        ),
    )
    op.create_index("waivers_by_owner", "waivers", ["owner_id", "ends_at"])
    op.create_table(
        "reservations",
        sa.Column("hold_id", sa.Text(), primary_key=True),
        sa.Column("waiver_id", sa.Text(), primary_key=True),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.CheckConstraint("calls >= 0", name="reservations_cover_their_calls"),
    )
