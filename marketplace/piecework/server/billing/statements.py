"""Statements."""

from typing import TYPE_CHECKING

from piecework.server.background import Background

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


class Statements:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market

    def start(self, background: Background) -> None:
        pass
