"""Records who has accepted which version of the operator's terms, and when."""

from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.operations import consents, terms
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.site import ConsentSource

_IN_FORCE = (
    select(terms.c.version, (terms.c.terms.is_not(None) | terms.c.privacy.is_not(None)))
    .order_by(terms.c.version.desc())
    .limit(1)
)


async def record(
    connection: AsyncConnection,
    account_id: str,
    version: int | None,
    source: ConsentSource,
    now: datetime,
    member_id: str | None = None,
) -> None:
    """Raises unless `version` is in force, and does nothing while there are no terms.

    Only a sign-up through the API may name no version, and then it accepts the one in force.
    """
    current, has_text = (await connection.execute(_IN_FORCE)).first() or (0, False)
    if not has_text:
        return
    if version is None and source != "api_sign_up":
        raise InvalidRequest("To go on, tick the box that accepts the terms.")
    if version not in (None, current):
        raise Conflict(
            f"The terms have changed, and version {current} is in force. "
            "Read it at /terms and /privacy, and accept that one."
        )
    row = insert(consents).values(account_id=account_id, member_id=member_id or account_id)
    row = row.values(terms_version=current, accepted_at=now, source=source)
    await connection.execute(row.on_conflict_do_nothing())


async def has_accepted(connection: AsyncConnection, account_id: str, version: int) -> bool:
    given = exists().where(consents.c.account_id == account_id, consents.c.terms_version == version)
    return bool(await connection.scalar(select(given)))
