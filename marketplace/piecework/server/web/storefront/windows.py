"""The part of a list that a visitor asks for."""

from piecework.server.store.paging import Window
from piecework.server.web.visits import Visit


def window_of(visit: Visit, items: int) -> Window:
    return Window(visit.query_params.get("cursor") or None, items)
