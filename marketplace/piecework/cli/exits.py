"""The command's exit codes. click itself exits with 2 on a wrong command line."""

from enum import IntEnum


class Exit(IntEnum):
    REFUSED = 1
    NOT_COMPLETED = 3
    TRY_LATER = 4
    INTERRUPTED = 130
