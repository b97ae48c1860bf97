"""The web app's cookies: the session's token, the device's token and flash messages."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode

from piecework.server.http.request import ApiRequest
from piecework_schemas import limits

_FLASH_SECONDS = 60
_DEVICE_SECONDS = 365 * 86_400


class CookieJar:
    """The cookies that one request brought, and those that its response will set."""

    def __init__(self, request: ApiRequest, origin: str) -> None:
        self._request = request
        self._origin = origin
        self._deployment = request.market.deployment
        self.set_cookie_headers: list[str] = []
        #: A visitor who is not signed in may have one too, to which CSRF tokens are bound.
        self.session_token = self._get("session")
        self.device_token = self._get("device")

    def set_session_token(self, token: str) -> None:
        self.session_token = token
        self._set("session", token, limits.SESSION_DAYS * 86_400)

    def set_device_token(self, token: str) -> None:
        self._set("device", token, _DEVICE_SECONDS)

    def flash(self, text: str) -> None:
        """Leave a message for the next page to show. It is signed, so it cannot be forged."""
        encoded = urlsafe_b64encode(text[: limits.MESSAGE_CHARS].encode()).decode().rstrip("=")
        self._set("note", f"{encoded}.{self.sign(f'note {encoded}')}", _FLASH_SECONDS)

    def take_flash(self) -> str | None:
        encoded, _, signature = self._get("note").partition(".")
        if not hmac.compare_digest(signature.encode(), self.sign(f"note {encoded}").encode()):
            return None
        self._set("note", "", 0)
        return urlsafe_b64decode(f"{encoded}==").decode()

    def sign(self, text: str) -> str:
        return hmac.digest(self._deployment.secret, text.encode(), "sha256").hex()

    def _name(self, purpose: str) -> str:
        """Includes the deployment's id, so that marketplaces on one host share no cookie."""
        prefix = "__Host-" if self._origin.startswith("https:") else ""
        return f"{prefix}piecework_{purpose}_{self._deployment.id[-8:]}"

    def _get(self, purpose: str) -> str:
        return self._request.cookies.get(self._name(purpose), "")

    def _set(self, purpose: str, value: str, seconds: int) -> None:
        # Behind a proxy that is not configured here, only these headers show that TLS is in use.
        # A false header harms nobody but its sender.
        header = self._request.header
        hints = (self._origin, header(b"origin"), header(b"x-forwarded-proto"))
        secure = "; Secure" if any(each and each.startswith("https") for each in hints) else ""
        self.set_cookie_headers.append(
            f"{self._name(purpose)}={value}; Max-Age={seconds}; Path=/; HttpOnly; "
            f"SameSite=Lax{secure}"
        )
