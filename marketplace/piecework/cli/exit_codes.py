"""The command's exit codes. click itself exits with 2 on a wrong command line."""

from enum import IntEnum


class ExitCode(IntEnum):
    REFUSED = 1
    NOT_COMPLETED = 3
    TRY_LATER = 4
    #: A shell reports death by a signal as 128 and its number: these are SIGINT and SIGPIPE.
    INTERRUPTED = 130
    PIPE_CLOSED = 141
