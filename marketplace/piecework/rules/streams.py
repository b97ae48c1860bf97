"""The rules for what an agent sends before its result: progress, pieces of text, and its log."""

from collections.abc import Callable
from io import StringIO

from piecework.rules.attempt_results import printable
from piecework.rules.verifier import Rejected
from piecework_schemas import limits
from piecework_schemas.messages import Delta, Log, Progress, Retraction, Update, Usage

TOO_LONG = f"The agent streamed more than {limits.STREAM_CHARS:,} characters."
_FLOOD = (
    f"The agent flooded its stream, with more than {limits.UPDATES_PER_SECOND:,} updates a second."
)
_LOG_CUT = "[The start of this log was dropped.]\n"
#: So many seconds' worth of a rate may come at once.
_UPDATE_BURST_SECONDS, _PROGRESS_BURST_SECONDS = 20, 4


class TokenBucket:
    def __init__(self, per_second: int, burst_seconds: int, now: Callable[[], float]) -> None:
        self._per_second = per_second
        self._tokens = self._size = float(per_second * burst_seconds)
        self._now = now
        self._filled_at = now()

    def take(self) -> bool:
        now = self._now()
        self._tokens = min(self._size, self._tokens + (now - self._filled_at) * self._per_second)
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


def progress_rate(now: Callable[[], float]) -> TokenBucket:
    return TokenBucket(limits.PROGRESS_PER_SECOND, _PROGRESS_BURST_SECONDS, now)


class StreamedText:
    """A text that grows at its end, and can be read from any offset."""

    def __init__(self) -> None:
        self.length = 0
        self._buffer = StringIO(newline="")

    def append(self, piece: str) -> None:
        self._buffer.seek(self.length)
        self.length += self._buffer.write(piece)

    def read(self, offset: int = 0, most_chars: int = -1) -> str:
        self._buffer.seek(offset)
        return self._buffer.read(most_chars)


class LogTail:
    """The end of a log, which is where a traceback is."""

    def __init__(self) -> None:
        self._text = ""

    def add(self, message: str) -> None:
        text = self._text + message[-limits.LOG_CHARS :].removesuffix("\n") + "\n"
        if len(text) > limits.LOG_CHARS:
            text = _LOG_CUT + text[len(_LOG_CUT) - limits.LOG_CHARS :]
        self._text = text

    def __str__(self) -> str:
        return self._text


class Updates:
    """One attempt's updates, held to their limits."""

    def __init__(
        self, field: str | None, now: Callable[[], float], *, is_paced: bool = False
    ) -> None:
        """`field` is the output that it may stream.

        `is_paced` says that the updates come straight from a handler, whose SDK merges them
        before they are sent, so that they cannot be a flood.
        """
        self._is_paced = is_paced
        self.field = field
        self.text = StreamedText()
        self.log = LogTail()
        #: What the agent had used by its latest piece.
        self.usage: Usage | None = None
        #: Why the attempt must be cut off, once it must.
        self.fault: str | None = None
        self.is_retracted = False
        self._deltas = 0
        self._rate = TokenBucket(limits.UPDATES_PER_SECOND, _UPDATE_BURST_SECONDS, now)
        self._progress_rate = progress_rate(now)

    def accept(self, update: Update | Retraction) -> Progress | Delta | None:
        """Take an update, and return what the customer may be shown of it."""
        if self.fault or not (self._is_paced or self._rate.take()):
            self.fault = self.fault or _FLOOD
        elif isinstance(update, Delta):
            return self._accept_delta(update)
        elif isinstance(update, Log):
            self.log.add(update.message)
        elif isinstance(update, Retraction):
            self.is_retracted = True
        elif update.message and self._progress_rate.take():
            return Progress(printable(update.message))
        return None

    def _accept_delta(self, delta: Delta) -> Delta | None:
        """After a lost piece no later one fits, and the result supplies the rest of the text."""
        if not self.field or delta.index not in (None, self._deltas):
            return None
        if self.text.length + len(delta.text) > limits.STREAM_CHARS:
            self.fault = TOO_LONG
            return None
        self._deltas += 1
        self.usage = delta.usage or self.usage
        self.text.append(delta.text)
        return delta if delta.text else None

    def place_in(self, final: str) -> int:
        """The offset in the stream at which the result's text begins. Raises `Rejected`.

        The stream must be the start of that text, apart from white space at either end.
        """
        streamed = "" if self.is_retracted else self.text.read()
        if final.startswith(streamed):
            return 0
        bare, bare_final = streamed.lstrip(), final.lstrip()
        if bare_final.startswith(bare) or bare_final.rstrip() == bare.rstrip():
            return (len(streamed) - len(bare)) - (len(final) - len(bare_final))
        reason = f'The result\'s "{self.field}" differs from the text that was streamed.'
        raise Rejected(reason, f"{reason} The stream was: {streamed[: limits.MESSAGE_CHARS]}")
