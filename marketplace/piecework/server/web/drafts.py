"""Drafts: what was typed in a form whose session had ended, carried through signing in again.

A draft travels in a hidden field of the sign-in forms, so the server stores nothing for a stranger.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode

import msgspec

from piecework.server.web.forms import Form, RejectedForm
from piecework.server.web.request import WebRequest
from piecework_schemas import limits
from piecework_schemas.errors import Conflict

_LEFT_OUT = ("_token", "password", "present", "code")
_NOT_SENT = "You had been signed out, so this form was not sent. Check it, and send it again."


def draft_of(request: WebRequest) -> str:
    """Empty if nothing was typed, or if it would not fit in the sign-in form."""
    fields = [(name, value) for name, value in request.posted.items() if name not in _LEFT_OUT]
    draft = urlsafe_b64encode(msgspec.json.encode((request.scope["path"], fields))).decode()
    has_input = any(value and not name.startswith("_") for name, value in fields)
    return draft if has_input and len(draft) < limits.DRAFT_BYTES - limits.REQUEST_BYTES else ""


def form_in(draft: str) -> RejectedForm | None:
    try:
        action, fields = msgspec.json.decode(
            urlsafe_b64decode(draft), type=tuple[str, list[tuple[str, str]]]
        )
    except (ValueError, msgspec.DecodeError):
        return None
    return RejectedForm(action, Form(fields), Conflict(_NOT_SENT))
