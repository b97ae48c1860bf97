"""A browser's request: who it is from, what it posted, and the cookies that go back.

MERGED:
The days that a page looks back over.
"""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import date, timedelta

from msgspec import Struct

from piecework.server.accounts import sessions
from piecework.server.accounts.passwords import SignInClient
from piecework.server.accounts.sessions import Session
from piecework.server.accounts.sign_in import Cookies
from piecework.server.admission.tickets import current_ticket
from piecework.server.billing.statements.queries import DateFilter
from piecework.server.db.pagination import PageRequest
from piecework.server.http.request import ApiRequest
from piecework.server.web.forms import Form, parse_form
from piecework_metering.statements.periods import day_at
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, PieceworkError, TryLater

_FLASH_SECONDS = 60
_DEVICE_SECONDS = 365 * 86_400


class RejectedForm(Struct, frozen=True):
    """A form that was refused, to be shown again on the page that it came from."""

    action: str
    form: Form
    error: PieceworkError

    @property
    def idempotency_key_to_reuse(self) -> str | None:
        """The same idempotency key, unless it is certain that nothing was done under it."""
        is_in_doubt = isinstance(self.error, TryLater) or type(self.error) is PieceworkError
        return self.form["_once"] if is_in_doubt else None

    def error_for(self, name: str) -> str | None:
        """What to mend in this field. Errors begin with the path of what they are about."""
        if self.error.detail.startswith((f"{name} is ", f"{name} must ")):
            return self.error.detail
        path, _, cause = self.error.detail.partition(": ")
        return cause if cause and name in (path, path.rpartition(".")[2]) else None


class WebRequest(ApiRequest):
    login_session: Session | None = None
    #: What was posted. It is read, and its token checked, before an action runs.
    posted = Form()
    _token: str | None = None

    @property
    def refusal(self) -> RejectedForm | None:
        refusal: RejectedForm | None = self.scope["state"].get("refusal")
        return refusal

    @property
    def once(self) -> str:
        """An idempotency key: the same for every click on one showing of a form."""
        return f"web:{self.posted['_once'][:64] or sessions.new_token()}"

    @property
    def origin(self) -> str:
        return self.market.settings.origin(str(self.base_url))

    @property
    def here(self) -> str:
        """Its path and query."""
        path, query = self.scope["raw_path"].partition(b"?")[0], self.scope["query_string"]
        return (path + b"?" + query if query else path).decode("latin-1")

    @property
    def new_cookies(self) -> list[str]:
        cookies: list[str] = self.scope["state"].setdefault("cookies", [])
        return cookies

    def page_of(self, rows: int) -> PageRequest:
        """The page of a list that the address asks for."""
        return PageRequest(self.query_params.get("cursor") or None, rows)

    async def enter(self) -> None:
        """Finds whose it is, and waits for that sender's turn."""
        self.scope["user"] = self.scope["auth"] = None
        admission = self.market.admission
        try:
            await self._identify()
            if caller := self.user:
                admission.count_key(caller.account_id, caller.account_id)
            else:
                admission.count_keyless(self.address)
            await current_ticket().take_turn(self.sender, "others")
        except TryLater:
            await admission.pace_refusal(self.sender)
            raise

    async def _identify(self) -> None:
        self._token = self.cookies.get(self._cookie_name("session"))
        if self._token:
            await current_ticket().take_turn(self.address, "sessions")
            self.login_session = await self.market.sign_in.find_session(self._token)
        if self.login_session:
            self.scope["user"] = self.login_session.caller

    async def read_form(self, most_bytes: int) -> None:
        self.posted = parse_form(
            self.header(b"content-type") or "", await self.read_bytes(most_bytes)
        )

    @property
    def is_same_origin(self) -> bool:
        """Cookies are shared by every port and may be set by a sibling host, so ask the browser."""
        if site := self.header(b"sec-fetch-site"):
            return site == "same-origin"
        sender = (self.header(b"origin") or self.origin).partition("://")[2]
        return sender in (self.header(b"host"), self.origin.partition("://")[2])

    def require_csrf_token(self) -> None:
        had_token, sent = bool(self._token), self.posted["_token"].encode()
        is_signed = had_token and hmac.compare_digest(sent, self.csrf_token().encode())
        if not (is_signed and self.is_same_origin):
            raise Forbidden("This form is out of date, or came from another site. Send it again.")

    def csrf_token(self) -> str:
        if not self._token:
            self.use_token(sessions.new_token())
        return self._signature(f"form {self._token}")

    def use_token(self, token: str) -> None:
        """A visitor who is not signed in has one that no session knows."""
        self._token = token
        self._set_cookie("session", token, limits.SESSION_DAYS * 86_400)

    def sign_in(self, cookies: Cookies) -> None:
        self.use_token(cookies.session)
        if cookies.device:
            self._set_cookie("device", cookies.device, _DEVICE_SECONDS)

    @property
    def password_sender(self) -> SignInClient:
        device = self.cookies.get(self._cookie_name("device"), "")
        return SignInClient(self.address, self._token or "", device)

    async def end_session(self) -> None:
        if self._token:
            async with self.market.database.connection() as connection:
                await sessions.end(connection, self._token)

    def flash(self, text: str) -> None:
        """For the next page to show."""
        encoded = urlsafe_b64encode(text[: limits.MESSAGE_CHARS].encode()).decode().rstrip("=")
        self._set_cookie("note", f"{encoded}.{self._signature(f'note {encoded}')}", _FLASH_SECONDS)

    def take_flash(self) -> str | None:
        encoded, _, signature = self.cookies.get(self._cookie_name("note"), "").partition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(f"note {encoded}").encode()):
            return None
        self._set_cookie("note", "", 0)
        return urlsafe_b64decode(f"{encoded}==").decode()

    def _signature(self, text: str) -> str:
        return hmac.digest(self.market.deployment.secret, text.encode(), "sha256").hex()

    def _cookie_name(self, what: str) -> str:
        """Marketplaces side by side on one host must not share a cookie."""
        prefix = "__Host-" if self.origin.startswith("https:") else ""
        return f"{prefix}piecework_{what}_{self.market.deployment.id[-8:]}"

    def _set_cookie(self, what: str, value: str, seconds: int) -> None:
        # Behind a proxy that is not configured here, only the headers tell of TLS. A false one
        # harms nobody but its sender.
        told = (self.origin, self.header(b"origin"), self.header(b"x-forwarded-proto"))
        secure = "; Secure" if any(each and each.startswith("https") for each in told) else ""
        self.new_cookies.append(
            f"{self._cookie_name(what)}={value}; Max-Age={seconds}; Path=/; HttpOnly; "
            f"SameSite=Lax{secure}"
        )


def today(request: WebRequest) -> date:
    return day_at(request.market.clock.now(), request.caller.time_zone)


def last_days(request: WebRequest, days: int) -> DateFilter:
    """Today is one of them."""
    last = today(request)
    return DateFilter(first=str(last - timedelta(days=days - 1)), last=str(last))
