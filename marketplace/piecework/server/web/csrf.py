"""CSRF protection: a form needs a token that is bound to the session, and this site as its origin.

`routing.py` applies the check to every action.
"""

import hmac

from piecework.server.accounts import sessions
from piecework.server.web.request import WebRequest
from piecework_schemas.errors import Forbidden


def csrf_token(request: WebRequest) -> str:
    """The value of a form's `_token`. A visitor with no session cookie is given one."""
    jar = request.cookie_jar
    if not jar.session_token:
        jar.set_session_token(sessions.new_token())
    return jar.sign(f"form {jar.session_token}")


def require_csrf_token(request: WebRequest) -> None:
    had_cookie, sent = bool(request.cookie_jar.session_token), request.posted["_token"].encode()
    is_signed = had_cookie and hmac.compare_digest(sent, csrf_token(request).encode())
    if not (is_signed and is_same_origin(request)):
        raise Forbidden("This form is out of date, or came from another site. Send it again.")


def is_same_origin(request: WebRequest) -> bool:
    """The token is not enough: all ports share cookies, and a sibling host may set them."""
    if site := request.header(b"sec-fetch-site"):
        return site == "same-origin"
    sender = (request.header(b"origin") or request.origin).partition("://")[2]
    return sender in (request.header(b"host"), request.origin.partition("://")[2])
