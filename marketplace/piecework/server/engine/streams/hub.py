"""The stream hub: this process's channels, and copies of those that its readers follow elsewhere.

A process tells all the others which tasks it follows and how much it has of each, at once and then
every second. The owner answers with what is missing, and passes on each new piece. So a lost
message only causes a delay, and nothing is written to the database.
"""

import asyncio
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct
from nats.aio.msg import Msg

from piecework.rules.streams import StreamedText
from piecework.server.bus import subjects
from piecework.server.bus.connection import Bus
from piecework.server.clock import loop_seconds
from piecework.server.engine.streams.channels import Channel, Origin, ProgressLine
from piecework.server.jobs import BackgroundJobs
from piecework_schemas import limits, wire

_FOLLOWING = "following"
_RENEW_SECONDS = 1.0
_FOLLOWED_SECONDS = 2.5
#: An ended attempt's channel stays this long, for a reader who comes just after a quick task.
_LINGER_SECONDS = 5.0
_MESSAGE_BYTES = 256 * limits.KIB
#: Writing to a reader costs more than taking a piece in. Past this rate readers take turns, and
#: each gets several pieces in one event, so that streams leave time for other work.
_WAKES_PER_SECOND = 5_000
_WAKES_PER_TURN = 50


class _Following(Struct, array_like=True):
    process_id: str
    task_id: str
    #: By attempt id, how many characters and progress lines the process has.
    has: dict[str, tuple[int, int]]


class _Piece(Struct, array_like=True):
    origin: Origin
    offset: int
    text: str
    lines: list[ProgressLine]


class _Feed:
    """One task's channels by step, and who follows them."""

    __slots__ = ("channels", "followers", "readers")

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self.readers: deque[Callable[[], None]] = deque()
        #: The other processes that have readers, each with the time until which that holds.
        self.followers: dict[str, float] = {}

    def wake_next_reader(self) -> None:
        if self.readers:
            self.readers[0]()
            self.readers.rotate(-1)


class StreamHub:
    def __init__(self, bus: Bus, process_id: str) -> None:
        self._bus = bus
        self._process_id = process_id
        self._feeds: defaultdict[str, _Feed] = defaultdict(_Feed)
        self._lingering: deque[tuple[float, Channel]] = deque()
        #: Encoded items, by the topic of the signal that will carry them.
        self._unsent: defaultdict[str, list[bytes]] = defaultdict(list)
        self._has_unsent = asyncio.Event()
        #: The feeds with news, each with how many of its readers have not been woken for it.
        self._unread: OrderedDict[_Feed, int] = OrderedDict()
        self._has_unread = asyncio.Event()

    async def start(self, background: BackgroundJobs) -> None:
        await self._bus.client.subscribe(self._subject(_FOLLOWING), cb=self._on_following)
        own_topic = _pieces_for(self._process_id)
        await self._bus.client.subscribe(self._subject(own_topic), cb=self._on_pieces)
        background.spawn(self._keep_sending())
        background.spawn(self._keep_waking())
        background.every(_RENEW_SECONDS, self._renew, name="StreamHub._renew")

    def open(self, origin: Origin, text: StreamedText) -> Channel:
        channel = Channel(origin, text, is_own=True)
        self._feeds[origin.task_id].channels[origin.step] = channel
        return channel

    def announce(self, channel: Channel, chars: int, lines: int) -> None:
        """Pass on what the channel has gained since it had so many characters and lines."""
        feed = self._feeds[channel.origin.task_id]
        self._wake(feed, is_first=not chars)
        for process_id in feed.followers:
            self._send_rest(process_id, channel, chars, lines)

    def close(self, channel: Channel) -> None:
        """Text that nobody has seen by now stays unseen, until it has been paid for."""
        if not channel.is_shown:
            channel.text = StreamedText()
        self._lingering.append((loop_seconds() + _LINGER_SECONDS, channel))

    @contextmanager
    def reading(self, task_id: str, wake: Callable[[], None]) -> Iterator[dict[int, Channel]]:
        """The task's channels by step. The caller must have checked that the reader may see it."""
        feed = self._feeds[task_id]
        feed.readers.append(wake)
        if len(feed.readers) == 1:
            self._follow(task_id, feed)
        try:
            yield feed.channels
        finally:
            feed.readers.remove(wake)

    def _follow(self, task_id: str, feed: _Feed) -> None:
        channels = feed.channels.values()
        if not any(channel.is_own for channel in channels):
            has = {each.origin.attempt_id: (each.text.length, each.line_count) for each in channels}
            self._send(_FOLLOWING, _Following(self._process_id, task_id, has))

    async def _on_following(self, message: Msg) -> None:
        for following in wire.load(message.data, list[_Following]):
            if following.process_id != self._process_id:
                feed = self._feeds[following.task_id]
                feed.followers[following.process_id] = loop_seconds() + _FOLLOWED_SECONDS
                for channel in feed.channels.values():
                    if channel.is_own:
                        has = following.has.get(channel.origin.attempt_id, (0, 0))
                        self._send_rest(following.process_id, channel, *has)

    def _send_rest(self, process_id: str, channel: Channel, chars: int, lines: int) -> None:
        unsent_lines = channel.lines_after(lines) if lines < channel.line_count else []
        while unsent_lines or chars < channel.text.length:
            text = channel.read(chars, max(chars, channel.text.length))
            self._send(_pieces_for(process_id), _Piece(channel.origin, chars, text, unsent_lines))
            chars, unsent_lines = chars + len(text), []

    async def _on_pieces(self, message: Msg) -> None:
        for piece in wire.load(message.data, list[_Piece]):
            feed = self._feeds.get(piece.origin.task_id)
            if feed and (copy := _copy_for(piece.origin, feed.channels)):
                if piece.offset <= copy.text.length:
                    copy.text.append(piece.text[copy.text.length - piece.offset :])
                copy.lines += [line for line in piece.lines if line.number > copy.line_count]
                self._wake(feed, is_first=not piece.offset)

    def _wake(self, feed: _Feed, *, is_first: bool) -> None:
        if feed.readers:
            self._unread[feed] = len(feed.readers)
            self._has_unread.set()
            if is_first:
                self._unread.move_to_end(feed, last=False)

    async def _keep_waking(self) -> None:
        """Tasks take turns, a reader at a time, so a crowd at one task delays no other."""
        while await self._has_unread.wait():
            woken = 0
            while self._unread and woken < _WAKES_PER_TURN:
                feed, asleep = self._unread.popitem(last=False)
                feed.wake_next_reader()
                woken += 1
                if asleep > 1:
                    self._unread[feed] = asleep - 1
            if not self._unread:
                self._has_unread.clear()
            await asyncio.sleep(woken / _WAKES_PER_SECOND)

    async def _renew(self) -> None:
        now = loop_seconds()
        while self._lingering and self._lingering[0][0] < now:
            _, channel = self._lingering.popleft()
            channels = self._feeds[channel.origin.task_id].channels
            if channels.get(channel.origin.step) is channel:
                del channels[channel.origin.step]
        for task_id, feed in list(self._feeds.items()):
            feed.followers = {id: until for id, until in feed.followers.items() if until > now}
            if feed.readers:
                self._follow(task_id, feed)
            elif not (feed.followers or any(each.is_own for each in feed.channels.values())):
                del self._feeds[task_id]

    def _send(self, topic: str, item: _Following | _Piece) -> None:
        self._unsent[topic].append(wire.encode(item))
        self._has_unsent.set()

    async def _keep_sending(self) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            unsent, self._unsent = self._unsent, defaultdict(list)
            for topic, items in unsent.items():
                for body in _as_lists(items):
                    await self._bus.publish(self._subject(topic), body)

    def _subject(self, topic: str) -> str:
        return subjects.signal(self._bus.deployment_id, topic)


def _pieces_for(process_id: str) -> str:
    return f"pieces.{process_id}"


def _copy_for(origin: Origin, channels: dict[int, Channel]) -> Channel | None:
    """The copy to add a piece to. None if a later attempt has taken the step's place."""
    known = channels.get(origin.step)
    if known and known.origin.attempt_id == origin.attempt_id:
        return known
    if known and known.origin.number > origin.number:
        return None
    channels[origin.step] = Channel(origin, StreamedText(), is_own=False)
    return channels[origin.step]


def _as_lists(items: list[bytes]) -> Iterator[bytes]:
    """The items as JSON lists, each small enough for any NATS."""
    start = size_bytes = 0
    for end, item in enumerate(items, 1):
        size_bytes += len(item)
        if size_bytes >= _MESSAGE_BYTES or end == len(items):
            yield b"[" + b",".join(items[start:end]) + b"]"
            start, size_bytes = end, 0
