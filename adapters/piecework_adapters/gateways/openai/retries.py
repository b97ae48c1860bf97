"""How each kind of client sends a request again by itself. None sends an idempotency key.

OpenAI's own clients count their tries in a header, and obey `x-should-retry`. Vercel's AI SDK does
neither: it retries after a broken connection, and after any 408, 409, 429 or 5xx.
"""

from http import HTTPStatus

from msgspec import Struct

from piecework_adapters.gateways.backend import UnkeyedRequest

_MARGIN_SECONDS = 1
#: How long after its first try failed the AI SDK sends its second and its third.
_AI_SDK_RETRY_SECONDS = (2, 6)
#: Node gives up on an answer that has not begun after 300 s.
_AI_SDK_WAIT_SECONDS = 280
#: A task that fails this soon gets an HTTP status of its own, even in a stream.
_SECONDS_BEFORE_STREAM = 5


class Sender(Struct, frozen=True, kw_only=True):
    """What a request's headers tell of its client."""

    #: How often it has tried before, where it counts its tries.
    retries: int | None = None
    #: The ids of the latest tasks that it has received, where it keeps cookies.
    received: tuple[str, ...] = ()
    is_ai_sdk: bool = False

    def unkeyed(self, *, changes_state: bool) -> UnkeyedRequest:
        if self.is_ai_sdk:
            return UnkeyedRequest(
                patience_seconds=_AI_SDK_RETRY_SECONDS[-1] + _MARGIN_SECONDS,
                may_be_retry=True,
                retry_seconds=_AI_SDK_RETRY_SECONDS if changes_state else (),
            )
        return UnkeyedRequest(
            is_retry=bool(self.retries),
            patience_seconds=0 if self.retries is None else _seconds_until_retry(self.retries),
            received=self.received,
        )

    def wait_seconds(self, most: float, *, is_stream: bool) -> float:
        """The AI SDK retries a stream that breaks before its first text, so none begins early."""
        if self.is_ai_sdk:
            return min(most, _AI_SDK_WAIT_SECONDS)
        return min(most, _SECONDS_BEFORE_STREAM) if is_stream else most

    def final_status(self, status: int) -> int:
        """The status for an error after which this client must not send its request again."""
        is_retried = status in (408, 409, 429) or status >= 500
        return HTTPStatus.FAILED_DEPENDENCY.value if self.is_ai_sdk and is_retried else status


def _seconds_until_retry(retries: int) -> float:
    """OpenAI's clients pause for half a second, and twice as long each time, up to 8."""
    return float(0.5 * 2 ** min(retries, 4) + _MARGIN_SECONDS)
