"""Who is asking, and what they may do."""

from msgspec import Struct

from piecework_schemas.accounts import Scope
from piecework_schemas.errors import Forbidden


class Caller(Struct, frozen=True, kw_only=True):
    account_id: str
    account_name: str
    key_id: str
    scopes: frozenset[Scope]
    operator: bool
    #: The operator's reason, while the account is suspended.
    suspension: str | None = None

    def require(self, scope: Scope, *or_else: Scope) -> None:
        if scope not in self.scopes and self.scopes.isdisjoint(or_else):
            raise Forbidden(f'This key lacks the "{scope}" scope. Use a key that has it.')

    def require_operator(self, scope: Scope) -> None:
        if not self.operator:
            raise Forbidden("Only the marketplace's operator may do this.")
        self.require(scope)
