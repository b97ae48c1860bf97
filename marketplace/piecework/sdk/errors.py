"""The errors that the SDK itself raises or catches. The API's errors are in `piecework_schemas`."""

from piecework_schemas.errors import PieceworkError


class Unreachable(PieceworkError):
    """The marketplace gave no answer."""

    code = "unreachable"


class AgentError(Exception):
    """Raised by a handler to report why it has no result. The customer sees `message`.

    The code "invalid_input" blames the caller, and "needs_human" hands over to the seller.
    `retryable` says that another attempt may succeed, and `nothing_done` that none of the
    capability's effects happened.
    """

    def __init__(
        self, code: str, message: str, *, retryable: bool = False, nothing_done: bool = False
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = str(message)
        self.retryable = retryable
        self.nothing_done = nothing_done
