"""Every error that a caller can meet, each with a stable code."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar


class PieceworkError(Exception):
    """The root of all errors. `detail` names the cause and the way out.

    Its own code means that the marketplace failed. The operator's log has the cause.
    """

    code: ClassVar[str] = "internal_error"

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail
        #: Where the manual explains the code, if a marketplace sent the error.
        self.help_url: str | None = None


class InvalidRequest(PieceworkError):
    """The request is malformed. `detail` names the part to correct."""

    code = "invalid_request"


class Unauthenticated(PieceworkError):
    """The API key is missing, unknown, expired or revoked.

    Send one as `Authorization: Bearer KEY`, or save one with `piecework login`.
    """

    code = "unauthenticated"


class InsufficientFunds(PieceworkError):
    """The wallet cannot cover the task's ceiling. Top it up, or lower `max_price`."""

    code = "insufficient_funds"


class BudgetExceeded(PieceworkError):
    """What is left of a key's or a label's budget cannot cover the task's ceiling.

    Raise the budget, lower `max_price`, or wait for the budget's next period.
    """

    code = "budget_exceeded"


class Forbidden(PieceworkError):
    """The key lacks the scope or the role for this. `piecework keys current` shows its scopes."""

    code = "forbidden"


class NotFound(PieceworkError):
    """No such thing exists, or it is another account's."""

    code = "not_found"


class Conflict(PieceworkError):
    """The request clashes with what already exists."""

    code = "conflict"


class IdempotencyConflict(Conflict):
    """The idempotency key was used for a different request. Give each request its own."""

    code = "idempotency_conflict"


class AttemptEnded(Conflict):
    """The attempt has timed out, been cancelled or been answered, so its work should stop."""

    code = "attempt_ended"


class VersionExists(Conflict):
    """That version was published with different content. Publish it under a new number."""

    code = "version_exists"


class QuoteStale(Conflict):
    """Something that the quote relied on has changed, or it was already accepted.

    Ask for a new quote.
    """

    code = "quote_stale"


class QuoteExpired(Conflict):
    """The quote is too old to accept. `piecework quotes renew` makes a new one."""

    code = "quote_expired"


class TooLarge(PieceworkError):
    """Something is past its limit of size or number. `detail` names the limit."""

    code = "too_large"


class InvalidInput(PieceworkError):
    """A task's input does not fit the dictionary or the capability.

    `piecework capabilities show` lists the fields that a capability takes.
    """

    code = "invalid_input"


class InvalidManifest(PieceworkError):
    """A manifest is malformed, or does not fit the dictionary or the catalog.

    `piecework check` names its problems without publishing it.
    """

    code = "invalid_manifest"


class NoPlan(PieceworkError):
    """No workflow leads from the input to what was asked for.

    Give more input, or look for a capability with `piecework search`.
    """

    code = "no_plan"


class PriceAboveCap(PieceworkError):
    """Even the cheapest agents' minimum or usual bills exceed `max_price`.

    A quote is free, and shows what the task would cost.
    """

    code = "price_above_cap"


class TryLater(PieceworkError):
    """The marketplace is overloaded, or its database, model or judge is away.

    The same request may succeed after `Retry-After`, which is `retry_after_seconds` in Python.
    """

    code = "unavailable"

    def __init__(self, detail: str, retry_after_seconds: int = 1) -> None:
        super().__init__(detail)
        self.retry_after_seconds = retry_after_seconds


class RateLimited(TryLater):
    """The key or account has sent more than its limit allows. Wait for `Retry-After`."""

    code = "rate_limited"


class NoAgentAvailable(TryLater):
    """The capability exists, but none of its agents can take work now. Wait for `Retry-After`."""

    code = "no_agent_available"


def error_class(code: str, root: type[PieceworkError] = PieceworkError) -> type[PieceworkError]:
    """The class for a code. A code from a newer server gets the root."""
    pending = [root]
    while pending:
        candidate = pending.pop()
        if vars(candidate).get("code") == code:
            return candidate
        pending.extend(candidate.__subclasses__())
    return root


def quoted(text: str, most: int = 80) -> str:
    """A user's text, made safe for a message: short, printable and in quotes."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:most])
    return f'"{shown}…"' if len(text) > most else f'"{shown}"'


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known word; or nothing."""
    nearest = get_close_matches(word[:80].lower(), list(known), n=1, cutoff=0.7)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def choose_one_of(words: Iterable[str]) -> str:
    """A sentence, with a leading space, that lists the words that may stand here; or nothing."""
    listed = ", ".join(sorted(set(words)))
    return f" Choose one of: {listed}." if listed else ""
