"""The client that commands talk through."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from piecework.sdk.client import Client


def connect() -> "Client":
    """A client set up from the environment, which closes when the command ends."""
    from piecework.sdk.client import Client

    return click.get_current_context().with_resource(Client())
