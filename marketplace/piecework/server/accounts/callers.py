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
from piecework_schemas.members import ROLE_SCOPES, Role
from piecework_schemas.requests import TaskRequest

ONLY_BUYS = "A connected app may only order tasks and follow its own. This needs an API key."
MEMBER_KIND = "member"
#: What tasks and decisions record as their key, where the account's first member made them in the
#: web app. For any other member they record the member's id.
WEB_KEY_ID = "key_web"


def web_key_id(account_id: str, member_id: str) -> str:
    return WEB_KEY_ID if member_id == account_id else member_id


def member_behind(account_id: str, key_id: str) -> str | None:
    """The reverse of `web_key_id`. None for an API key."""
    if key_id == WEB_KEY_ID:
        return account_id
    return key_id if key_id.startswith(MEMBER_KIND) else None


class Caller(Struct, frozen=True, kw_only=True):
    account_id: str
    account_name: str
    key_id: str
    #: The member whose session, key or app this is.
    member_id: str = ""
    member_name: str = ""
    role: Role = "owner"
    #: Whether it is a web session that did not come from one of the member's keys.
    is_in_person: bool = False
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

    def for_changes(self) -> "Caller":
        """The operator's members see every account's things, but only its owners change them."""
        return self if self.role == "owner" else replace(self, operator=False)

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
            if ROLE_SCOPES[self.role].isdisjoint((scope, *or_else)):
                raise Forbidden(
                    f"Your role in {self.account_name}, {self.role}, does not allow this. "
                    "Ask one of the account's owners."
                )
            if self.budget and scope == "manage":
                self.require_no_budget()
            raise Forbidden(f'This key lacks the "{scope}" scope. Use a key that has it.')
        if scope == "manage":
            self._require_confirmed()

    def require_personal(self) -> None:
        """Guards a member's own login and keys, which they manage in person whatever their role."""
        if self.is_in_person:
            self._require_confirmed()
        elif self.role != "owner" and not self.app:
            raise Forbidden("This key cannot manage. Sign in to the web app to do this.")
        else:
            self.require("manage")

    def require_billing(self, scope: Scope = "manage", *or_else: Scope) -> None:
        """Guards the account's money matters, which the billing role handles in person."""
        if self.role == "billing":
            self.require_personal()
        else:
            self.require(scope, *or_else)

    def require_owner_in_person(self) -> None:
        """Guards access that would outlive the key that gave it."""
        self.require("manage")
        self.require_in_person()

    def require_in_person(self) -> None:
        if not self.is_in_person:
            raise Forbidden(
                "An API key cannot do this, nor can a browser that a key signed in. Sign in with "
                "your password. If you have none, ask the operator for a sign-in link."
            )

    def _require_confirmed(self) -> None:
        if self.is_unconfirmed:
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
