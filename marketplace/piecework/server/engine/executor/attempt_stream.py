"""An attempt's stream: takes its agent's updates, and decides which the customer is shown."""

from piecework.rules.attempt_results import AttemptResult, printable
from piecework.rules.streams import StreamedText, Updates
from piecework.server.clock import loop_seconds
from piecework.server.engine.streams.channels import Channel, Origin, ProgressLine
from piecework.server.engine.streams.hub import StreamHub
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState, Streamed
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.messages import Delta, Progress, Retraction, Update, Usage


class AttemptStream:
    """It shows nothing until it is opened, so an attempt that is only a check cannot leak."""

    _is_open = False
    _is_held = False
    _updates: Updates | None = None
    _channel: Channel | None = None
    _start = 0

    def __init__(
        self, task: LiveTask, step: StepState, offer: Offer, attempt_id: str, hub: StreamHub
    ) -> None:
        self._task = task
        self._step = step
        self._offer = offer
        self._attempt_id = attempt_id
        self._hub = hub

    def open(self) -> None:
        """This is the step's own attempt, whose updates are for the customer."""
        self._is_open = True

    def hold(self) -> None:
        """Show only progress. Call it before sending an attempt whose result may be withheld."""
        self._is_held = True

    @property
    def is_shown(self) -> bool:
        """Whether the customer has been given any of the text."""
        return self._channel is not None and self._channel.is_shown

    @property
    def usage(self) -> Usage | None:
        return self._updates.usage if self._updates else None

    @property
    def log(self) -> str | None:
        text = str(self._updates.log) if self._updates else ""
        return printable(text.expandtabs(4), 4 * limits.LOG_CHARS) if text else None

    def receive(self, update: Update | Retraction) -> bool:
        """Returns False when the attempt must be cut off."""
        if not (updates := self._updates):
            updates = self._updates = Updates(self._offer.capability.streams or None, loop_seconds)
        if (shown := updates.accept(update)) and self._is_open:
            self._show(shown, updates)
        return not updates.fault

    def close(self) -> None:
        """The agent has answered, or will not be heard any more."""
        self._is_open = False
        if self._channel:
            self._hub.close(self._channel)

    def failure(self) -> AttemptResult | None:
        """The result of an attempt that was cut off for what it sent."""
        fault = self._updates and self._updates.fault
        return AttemptResult(outcome="error", detail=fault, blame="yes") if fault else None

    def verify(self, output: Fields) -> None:
        """Raises `Rejected` unless the result has the text that was streamed."""
        if self._updates and self._updates.field:
            self._start = self._updates.place_in(output[self._updates.field])

    def ending(self, output: Fields) -> Streamed | None:
        """What a reader needs in order to finish the text from this result."""
        if not (field := self._offer.capability.streams):
            return None
        start = None if self._updates and self._updates.is_retracted else self._start
        return Streamed(self._attempt_id, field, start, len(output[field]))

    def _show(self, update: Progress | Delta, updates: Updates) -> None:
        if isinstance(update, Delta) and self._is_held:
            return
        channel = self._channel = self._channel or self._open_channel(updates)
        chars, lines = channel.text.length, channel.line_count
        if isinstance(update, Progress):
            channel.lines.append(ProgressLine(lines + 1, chars, update.message))
        elif not (chars := chars - len(update.text)) and self._task.is_relayed:
            self._task.at_rest.set()
        self._hub.announce(channel, chars, lines)

    def _open_channel(self, updates: Updates) -> Channel:
        task, shown = self._task, self._step.shown
        origin = Origin(
            task_id=task.id,
            step=[step.shown.id for step in task.state.steps].index(shown.id),
            step_name=shown.name,
            number=len(shown.attempts),
            attempt_id=self._attempt_id,
            agent=self._offer.listing,
            field=updates.field,
        )
        return self._hub.open(origin, StreamedText() if self._is_held else updates.text)
