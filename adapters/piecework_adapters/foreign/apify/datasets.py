"""Reads a run's dataset in pages, as far as one result can hold it."""

from typing import Any, NamedTuple

from piecework_adapters.foreign.apify.api import Api, content_of
from piecework_adapters.outbound import AnswerTooLarge
from piecework_schemas import limits, wire

_PAGE_ITEMS = 250
_ITEM_BYTES = limits.RESULT_BYTES - 64 * limits.KIB


class Items(NamedTuple):
    items: list[Any]
    is_truncated: bool


async def items_of(api: Api, dataset_id: str, max_items: int) -> Items:
    items: list[Any] = []
    size_bytes, page_items = 0, _PAGE_ITEMS
    # Each round takes an item or halves the page. One item past the most shows that more exist.
    while page_items:
        wanted = min(page_items, max_items + 1 - len(items))
        if (page := await _page(api, dataset_id, len(items), wanted)) is None:
            page_items = wanted // 2
            continue
        for item in page:
            size_bytes += len(wire.encode(item)) + 1
            if len(items) == max_items or size_bytes > _ITEM_BYTES:
                return Items(items, is_truncated=True)
            items.append(item)
        if len(page) < wanted:
            return Items(items, is_truncated=False)
    return Items(items, is_truncated=True)


async def _page(api: Api, dataset_id: str, offset: int, limit: int) -> list[Any] | None:
    """None for a page that is too large."""
    path = f"datasets/{dataset_id}/items"
    try:
        answer = await api.get(path, format="json", skipHidden=1, offset=offset, limit=limit)
    except AnswerTooLarge:
        return None
    return content_of(answer, list[Any])
