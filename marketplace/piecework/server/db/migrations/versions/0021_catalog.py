"""Owners of ids' prefixes, contracts that bind one account alone, and more kinds of price rise."""

import json
from collections import defaultdict
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"

#: The prefixes of the starter capabilities, which no account may be named after.
_STARTER_PREFIXES = ("text", "page", "product", "competitor", "report", "operations")
_TERMS = ("inputs", "optional_inputs", "outputs", "optional_outputs", "requires", "effects")
_VERSIONS = """
    SELECT versions.manifest, versions.published_at, accounts.id, accounts.name, accounts.admitted,
           versions.id = listings.current_version_id AS is_current
    FROM versions JOIN listings ON listings.id = versions.listing_id
    JOIN accounts ON accounts.id = listings.account_id
    ORDER BY versions.published_at, versions.id
"""


class _Use(NamedTuple):
    """One capability of one published version."""

    account_id: str
    account_name: str
    #: Whether the listing was public and its seller is admitted.
    is_open: bool
    is_current: bool
    at: datetime
    terms: dict[str, list[str]]


def upgrade() -> None:
    prefixes = op.create_table(
        "id_prefixes",
        sa.Column("prefix", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id")),
    )
    own_contracts = op.create_table(
        "own_contracts",
        sa.Column("capability_id", sa.Text(), primary_key=True),
        sa.Column("account_id", sa.Text(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("terms", sa.LargeBinary(), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
        sa.Column("came_first", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("price_rises", sa.Column("old_limits", sa.LargeBinary()))
    op.add_column("price_rises", sa.Column("new_limits", sa.LargeBinary()))
    op.add_column(
        "price_rises",
        sa.Column("unpinned_only", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("price_rises", sa.Column("replaces", sa.Text()))
    uses = _uses()
    stored = {id: json.loads(terms) for id, terms in _run("TABLE contracts")}
    owners = _owners(uses, list(stored))
    rows = [{"prefix": key, "account_id": owner and owner[0]} for key, owner in owners.items()]
    op.bulk_insert(prefixes, rows)
    own_rows = []
    for id, terms in stored.items():
        own_rows += _sort_out(id, terms, uses[id], owners[_key(id)])
    op.bulk_insert(own_contracts, own_rows)


def _run(statement: str, **values: object) -> sa.CursorResult[*tuple[Any, ...]]:
    return op.get_bind().execute(sa.text(statement), values)


def _uses() -> defaultdict[str, list[_Use]]:
    """By capability id, oldest first."""
    uses: defaultdict[str, list[_Use]] = defaultdict(list)
    for row in _run(_VERSIONS):
        manifest = json.loads(row.manifest)
        is_open = row.admitted and manifest.get("visibility", "public") == "public"
        for capability in manifest["capabilities"]:
            terms = {key: capability.get(key, []) for key in _TERMS}
            use = _Use(row.id, row.name, is_open, row.is_current, row.published_at, terms)
            uses[capability["id"]].append(use)
    return uses


def _owners(uses: dict[str, list[_Use]], ids: list[str]) -> dict[str, tuple[str, str] | None]:
    """An account owns its name, unless that was a prefix of public ids before it was opened."""
    first_open: dict[str, datetime] = {}
    for id, all_uses in uses.items():
        if use := next((each for each in all_uses if each.is_open), None):
            first_open[_key(id)] = min(use.at, first_open.get(_key(id), use.at))
    owners: dict[str, tuple[str, str] | None] = dict.fromkeys(_STARTER_PREFIXES)
    for id, name, opened_at in _run("SELECT id, name, created_at FROM accounts ORDER BY 3, 1"):
        for key in map(_key, _spellings(name)):
            if first_open.get(key, opened_at) >= opened_at:
                owners.setdefault(key, (id, name))
    return dict.fromkeys(map(_key, ids)) | owners


def _sort_out(
    id: str, terms: dict[str, Any], uses: list[_Use], owner: tuple[str, str] | None
) -> list[dict[str, object]]:
    """Keep, replace or drop the id's shared contract. Returns the accounts' own contracts."""
    entitled, shared = _entitled(id, terms, uses, owner)
    setters = [use for use in uses if use.is_open and use.account_name in entitled]
    if not terms.get("set_by_operator"):
        _reset_contract(id, terms, shared, setters, was_set_by=uses[0] if uses else None)
    own: dict[str, dict[str, object]] = {}
    for use in uses:
        if not (use.is_open and use.account_name in entitled) and use.account_id not in own:
            own[use.account_id] = {
                "capability_id": id,
                "account_id": use.account_id,
                "terms": json.dumps(terms).encode(),
                "since": use.at,
                "came_first": not setters or use.at < setters[0].at,
            }
    return list(own.values())


def _entitled(
    id: str, terms: dict[str, Any], uses: list[_Use], owner: tuple[str, str] | None
) -> tuple[set[str], dict[str, Any]]:
    """The accounts that may go on offering the id, and the contract that says so."""
    names = {use.account_name for use in uses}
    if owner is None:
        return names, terms
    prefix = id.partition(".")[0]
    entitled = {name for name in names if name == owner[1] or prefix in _spellings(name)}
    if entitled or terms.get("set_by_operator"):
        return entitled.union(terms.get("reserved_for") or ()), terms
    # The owner has never used this id, so its public sellers took nothing that was the owner's.
    sellers = {use.account_name for use in uses if use.is_open}
    return sellers, terms | {"reserved_for": sorted({owner[1], *sellers})}


def _reset_contract(
    id: str,
    stored: dict[str, Any],
    terms: dict[str, Any],
    setters: list[_Use],
    was_set_by: _Use | None,
) -> None:
    if not setters:
        _run("DELETE FROM contracts WHERE capability_id = :id", id=id)
        return
    first = setters[0]
    # The first public listing's terms take over, unless a rival that works today would not fit.
    if first is not was_set_by and all(
        _fits(u.terms, first.terms) for u in setters if u.is_current
    ):
        terms = terms | first.terms
    if terms != stored:
        update = "UPDATE contracts SET terms = :terms WHERE capability_id = :id"
        _run(update, id=id, terms=json.dumps(terms).encode())


def _fits(rival: dict[str, list[str]], contract: dict[str, list[str]]) -> bool:
    needs_no_more = all(set(rival[key]) <= set(contract[key]) for key in ("inputs", "requires"))
    return needs_no_more and set(rival["outputs"]) >= set(contract["outputs"])


def _spellings(name: str) -> set[str]:
    """The name, and the short form that begins the ids of its imports."""
    short = f"{name[:9].rstrip('_-')}_{sha256(name.encode()).hexdigest()[:6]}"
    return {name, short} if len(name) > 16 else {name}


def _key(id_or_name: str) -> str:
    return id_or_name.partition(".")[0].replace("-", "_")
