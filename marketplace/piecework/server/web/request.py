"""A browser's request: its session, its posted form, and the dates that its page covers."""

from datetime import date, timedelta
from functools import cached_property

from piecework.server.accounts import sessions
from piecework.server.accounts.passwords import SignInClient
from piecework.server.accounts.sessions import Session
from piecework.server.accounts.sign_in import Cookies
from piecework.server.admission.tickets import current_ticket
from piecework.server.billing.statements.queries import DateFilter
from piecework.server.db.pagination import PageRequest
from piecework.server.http.request import ApiRequest
from piecework.server.web.cookies import CookieJar
from piecework.server.web.forms import Form, RejectedForm, parse_form
from piecework.server.web.titles import Titles
from piecework_metering.statements.periods import day_at
from piecework_schemas.errors import TryLater, Unauthenticated


class WebRequest(ApiRequest):
    login_session: Session | None = None
    #: What was posted. It is read, and its CSRF token checked, before an action runs.
    posted = Form()

    @cached_property
    def cookie_jar(self) -> CookieJar:
        """A form that is shown again has the jar of its POST, which may have just signed in."""
        return self.scope["state"].get("cookie_jar") or CookieJar(self, self.origin)

    @cached_property
    def titles(self) -> Titles:
        return Titles(self.market.catalog, self.user)

    @property
    def current_session(self) -> Session:
        if not self.login_session:
            raise Unauthenticated("Sign in first.")
        return self.login_session

    @property
    def rejected_form(self) -> RejectedForm | None:
        rejected: RejectedForm | None = self.scope["state"].get("rejected_form")
        return rejected

    @property
    def form_idempotency_key(self) -> str:
        """An idempotency key, which is the same for every submission of one rendered form."""
        return f"web:{self.posted['_once'][:64] or sessions.new_token()}"

    @property
    def path_and_query(self) -> str:
        path, query = self.scope["raw_path"].partition(b"?")[0], self.scope["query_string"]
        return (path + b"?" + query if query else path).decode("latin-1")

    def page_of(self, rows: int, parameter: str = "cursor") -> PageRequest:
        """The page of a list that the query's cursor asks for."""
        return PageRequest(self.query_params.get(parameter) or None, rows)

    async def authenticate_and_admit(self) -> None:
        """Find the session's account, apply its rate limit, and wait for a slot."""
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
        if token := self.cookie_jar.session_token:
            await current_ticket().take_turn(self.address, "sessions")
            self.login_session = await self.market.sign_in.find_session(token)
        if self.login_session and not self.login_session.awaits:
            self.scope["user"] = self.login_session.caller

    async def read_form(self, most_bytes: int) -> None:
        self.posted = parse_form(
            self.header(b"content-type") or "", await self.read_bytes(most_bytes)
        )

    def sign_in(self, cookies: Cookies) -> None:
        self.cookie_jar.set_session_token(cookies.session)
        if cookies.device:
            self.cookie_jar.set_device_token(cookies.device)

    @property
    def sign_in_client(self) -> SignInClient:
        jar = self.cookie_jar
        return SignInClient(self.address, jar.session_token, jar.device_token)

    async def end_session(self) -> None:
        if token := self.cookie_jar.session_token:
            await self.market.sign_in.sign_out(token)


def today(request: WebRequest) -> date:
    return day_at(request.market.clock.now(), request.caller.time_zone)


def last_days(request: WebRequest, days: int) -> DateFilter:
    """The last `days` days, including today."""
    last = today(request)
    return DateFilter(first=str(last - timedelta(days=days - 1)), last=str(last))


def chosen_days(request: WebRequest, days: int) -> DateFilter:
    """The days from the query's `from` to its `to`. By default, the last `days`."""
    usual, query = last_days(request, days), request.query_params
    return DateFilter(first=query.get("from") or usual.first, last=query.get("to") or usual.last)
