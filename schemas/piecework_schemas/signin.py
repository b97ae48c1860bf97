"""How people get into the web app."""

from datetime import datetime

from msgspec import Struct

from piecework_schemas.names import Slug


class SignInLinkRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Without `account`, a link to one's own. Only the operator may name another."""

    account: Slug | None = None


class SignInLink(Struct, frozen=True):
    """It signs in once, and lets a new password be chosen without the old."""

    account: str
    url: str
    expires_at: datetime


class SignUp(Struct, frozen=True, forbid_unknown_fields=True):
    """Whether anyone may open an account in the web app."""

    open: bool
