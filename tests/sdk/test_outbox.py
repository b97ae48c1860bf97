"""The bounds on what an instance repeats and remembers, under a clock that the test moves."""

from piecework.sdk.agent.outbox import Outbox, PendingAttempt, StepKey, TtlCache

STEP = StepKey("step_1", "order.place")


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


async def test_repeats_back_off_and_end_a_minute_past_the_deadline():
    clock, sent_at = Clock(), []

    async def send(subject, body):
        sent_at.append(clock.now)

    outbox = Outbox(send, clock)
    await outbox.deliver([PendingAttempt("a", STEP, "reply", ends_at=10)], b"{}")
    for second in range(200):
        clock.now = second
        await outbox.repeat_due()
    assert sent_at == [0, 2, 6, 14, 29, 44, 59]
    assert outbox.is_empty


def test_recent_things_are_bounded_in_age_and_size():
    clock = Clock()
    recent = TtlCache(keep_seconds=10, max_bytes=25_000, clock=clock)
    for key in "abc":
        recent.put(key, b"x" * 10_000)
    assert [key for key in "abc" if recent.get(key)] == ["b", "c"]
    clock.now = 10
    assert recent.get("c") is None
