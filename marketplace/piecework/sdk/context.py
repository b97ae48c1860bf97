"""What a handler may know about the attempt that it works on."""

import time

from piecework_schemas.messages import Assignment


class Context:
    """Given to a handler's parameter that is annotated with this class."""

    def __init__(self, assignment: Assignment) -> None:
        self.task_id = assignment.task_id
        #: The same on every attempt at a step. Use it as the idempotency key of any effect.
        self.step_id = assignment.step_id
        #: What the result will report. `count_tool_call` adds to it.
        self.tool_calls = 0
        self._follow(assignment)

    def _follow(self, assignment: Assignment) -> None:
        self.attempt_id = assignment.attempt_id
        #: By the marketplace's clock. `seconds_left` does not depend on the two clocks agreeing.
        self.deadline = assignment.deadline
        #: Tool calls beyond this allowance are not paid for.
        self.max_tool_calls = assignment.max_tool_calls
        self._ends_at = time.monotonic() + assignment.timeout_seconds

    @property
    def seconds_left(self) -> float:
        """How long until the deadline, after which a result earns nothing."""
        return max(0.0, self._ends_at - time.monotonic())

    def count_tool_call(self, count: int = 1) -> None:
        """Add to the tool calls that this attempt reports."""
        self.tool_calls += count
