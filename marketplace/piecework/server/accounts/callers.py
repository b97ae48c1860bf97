"""Authorization: the authenticated caller, and the checks of its scopes."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.accounts.task_defaults import TaskDefaults
from piecework.server.clock import Clock
from piecework_metering.budgets import BudgetCap, BudgetWindow, cap_at
from piecework_schemas import limits
from piecework_schemas.accounts import Budget, ConnectedApp, Scope
from piecework_schemas.errors import Forbidden, InvalidRequest
from piecework_schemas.requests import TaskRequest

ONLY_BUYS = "A connected app may only order tasks and follow its own. This needs an API key."


class Caller(Struct, frozen=True, kw_only=True):
    account_id: str
    account_name: str
    key_id: str
    #: Revoking this key ends the caller's access, and the links and keys that it made. A web
    #: session has the key that began it, or none if a password did.
    source_key_id: str | None = None
    scopes: frozenset[Scope]
    operator: bool
    #: The operator's reason, while the account is suspended.
    suspension: str | None = None
    time_zone: str = "UTC"
    #: Whether the account has ever had a subscription.
    subscriber: bool = False
    #: Whether its access came back with a restore, and may have been ended since the backup.
    is_unconfirmed: bool = False
    budget: Budget | None = None
    #: The budget's period when the account last changed its time zone.
    kept_period: BudgetWindow | None = None
    task_defaults: TaskDefaults | None = None
    #: When the key or the access token stops working.
    expires_at: datetime | None = None
    #: The app that acts for the account, if the key is an OAuth grant.
    app: ConnectedApp | None = None

    def with_defaults(self, request: TaskRequest) -> TaskRequest:
        if self.app and request.conversation:
            request = replace(request, conversation=self.own_name(request.conversation))
        return self.task_defaults.applied_to(request) if self.task_defaults else request

    def own_name(self, given: str) -> str:
        """A conversation's name or an idempotency key, as stored. An app's are its own."""
        if not self.app or given.startswith(prefix := f"{self.key_id}/"):
            return given
        if len(given) > (most := limits.MESSAGE_CHARS - len(prefix)):
            raise InvalidRequest(f"An app's name for a conversation may have {most} characters.")
        return prefix + given

    def cap_at(self, clock: Clock) -> BudgetCap | None:
        """The spending cap for the current period of its budget, if it has one."""
        if not self.budget:
            return None
        return cap_at(
            clock.now(),
            self.time_zone,
            self.budget,
            owner_id=self.account_id,
            key_id=self.key_id,
            kept=self.kept_period,
        )

    def require(self, scope: Scope, *or_else: Scope) -> None:
        if scope not in self.scopes and self.scopes.isdisjoint(or_else):
            if self.app:
                raise Forbidden(ONLY_BUYS)
            if self.budget and scope == "manage":
                self.require_no_budget()
            raise Forbidden(f'This key lacks the "{scope}" scope. Use a key that has it.')
        if scope == "manage" and self.is_unconfirmed:
            raise Forbidden(
                "The marketplace was restored from a backup. Accounts cannot be managed until its "
                "operator has confirmed the keys, with: piecework recovery confirm-keys"
            )

    def require_no_budget(self) -> None:
        """Guards operations that would spend, or let another key spend, outside a task's hold."""
        if self.budget:
            raise Forbidden("A key with a budget cannot do this. Use one that has none.")

    def require_operator(self, scope: Scope) -> None:
        if not self.operator:
            raise Forbidden("Only the marketplace's operator may do this.")
        self.require(scope)
