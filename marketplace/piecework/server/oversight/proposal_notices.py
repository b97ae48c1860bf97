"""Tells the operator that a proposed field waits for review."""

from datetime import datetime, timedelta

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.cache import Change
from piecework.server.settings import Settings
from piecework.server.webhooks.events import Webhooks
from piecework_schemas.fields import Proposal

#: Anyone who signs up can propose fields, so each process mails no more often than this.
_MAIL_PAUSE = timedelta(hours=1)


class ProposalNotices:
    def __init__(self, settings: Settings, webhooks: Webhooks) -> None:
        self._settings = settings
        self._webhooks = webhooks
        self._mailed_at: datetime | None = None

    async def announce(self, change: Change, proposal: Proposal) -> None:
        await self._webhooks.emit(
            change.connection, OPERATOR.account_id, "field.proposed", proposal
        )
        if self._mailed_at and proposal.proposed_at < self._mailed_at + _MAIL_PAUSE:
            return
        self._mailed_at = proposal.proposed_at
        text = (
            f'{proposal.proposed_by} has proposed the field "{proposal.name}". Agents that '
            f"need it wait until you decide:\n\n{self._settings.origin()}/operate/fields"
        )
        await self._webhooks.mail.add(
            change.connection, OPERATOR.account_id, "A field awaits review", text
        )
