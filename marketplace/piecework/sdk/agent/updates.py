"""Sends a running handler's progress, pieces and log to the attempts that wait for it."""

import asyncio
import time
from collections.abc import Mapping
from typing import NoReturn

from piecework.rules.streams import LogTail, progress_rate
from piecework.sdk.agent.outbox import PendingAttempt, Send
from piecework_schemas import limits, wire
from piecework_schemas.messages import STREAM_SUFFIX, Delta, Log, Progress, Update

#: After sending, further updates are collected for this long, so that no handler can flood.
_GATHER_SECONDS = 0.005
#: Past this much log, only its end is sent, together with the result.
_LIVE_LOG_CHARS = 4 * limits.LOG_CHARS


class RunUpdates:
    """What one run of a handler has yet to send, and its text so far for an attempt that joins."""

    def __init__(self, attempts: Mapping[str, PendingAttempt]) -> None:
        self.attempts = attempts
        self._sent_text: list[str] = []
        self._unsent: list[Progress | Delta] = []
        self._log = LogTail()
        self._logged_chars = 0
        self._progress_rate = progress_rate(time.monotonic)

    def add(self, update: Update) -> None:
        last = self._unsent[-1] if self._unsent else None
        if isinstance(update, Log):
            self._log.add(update.message)
        elif isinstance(update, Progress):
            self._unsent += [update] if self._progress_rate.take() else []
        elif isinstance(last, Delta) and len(last.text) < limits.DELTA_CHARS:
            self._unsent[-1] = Delta(last.text + update.text, usage=update.usage)
        else:
            self._unsent.append(update)

    def take(self, *, is_last: bool) -> list[tuple[str, bytes]]:
        """The messages that are due, each with its subject."""
        due: list[Update] = [*self._unsent, *self._take_log(is_last)]
        messages = [
            (attempt.reply_subject + STREAM_SUFFIX, wire.encode(_numbered(update, attempt)))
            for attempt in self.attempts.values()
            for update in (due if attempt.deltas else [*map(Delta, self._sent_text), *due])
        ]
        for update in self._unsent:
            if isinstance(update, Delta):
                self._keep(update.text)
        self._unsent = []
        return messages

    def _keep(self, text: str) -> None:
        if self._sent_text and len(self._sent_text[-1]) < limits.DELTA_CHARS:
            self._sent_text[-1] += text
        else:
            self._sent_text.append(text)

    def _take_log(self, is_last: bool) -> list[Log]:
        text = str(self._log)
        if not text or (self._logged_chars > _LIVE_LOG_CHARS and not is_last):
            return []
        self._log, self._logged_chars = LogTail(), self._logged_chars + len(text)
        return [Log(text)]


def _numbered(update: Update, attempt: PendingAttempt) -> Update:
    if not isinstance(update, Delta):
        return update
    attempt.deltas += 1
    return Delta(update.text, attempt.deltas - 1, update.usage)


class UpdateSender:
    """Sends each update once. The result makes up for any piece that is lost."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._due: dict[RunUpdates, None] = {}
        self._wakeup = asyncio.Event()
        self._sending = asyncio.Lock()

    def send_soon(self, updates: RunUpdates) -> None:
        self._due[updates] = None
        self._wakeup.set()

    async def send(self, messages: list[tuple[str, bytes]]) -> None:
        async with self._sending:
            for subject, body in messages:
                await self._send(subject, body)

    async def keep_sending(self) -> NoReturn:
        while True:
            await self._wakeup.wait()
            self._wakeup.clear()
            due, self._due = self._due, {}
            for updates in due:
                await self.send(updates.take(is_last=False))
            await asyncio.sleep(_GATHER_SECONDS)
