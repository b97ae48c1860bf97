"""The reference to every error code, written from the error classes."""

import inspect
from collections.abc import Iterator

import piecework
from piecework.server.http.problems import status_of
from piecework.server.web.manual.prose import as_prose
from piecework_schemas import errors


def errors_reference() -> Iterator[str]:
    kinds = [
        kind
        for kind in vars(errors).values()
        if inspect.isclass(kind) and issubclass(kind, errors.PieceworkError)
    ]
    for kind in sorted(kinds, key=lambda kind: status_of(kind(""))):
        caught = next(each.__name__ for each in kind.__mro__ if each.__name__ in piecework.__all__)
        yield f"## `{kind.code}`"
        yield as_prose(inspect.getdoc(kind) or "")
        yield f"The HTTP status is {status_of(kind(''))}. In Python, catch `{caught}`."
