"""Plain titles for listings, capabilities and fields: their sellers' own, or else made of ids."""

import re
from collections.abc import Sequence

from piecework.server.accounts.callers import Caller
from piecework.server.catalog.catalog import Catalog
from piecework_schemas.manifests import Capability

_SEPARATORS = re.compile(r"[._-]+")
_SPELLINGS: dict[str, str] = {
    spelt.lower(): spelt
    for spelt in re.findall(
        r"\w+",
        "AI API CSV FAQ HTML HTTP ID IDs IP ISBN JSON LLM Markdown MCP OCR PDF PNG QR SEO SKU SMS "
        "SQL SVG URI URL URLs UUID VAT XML YAML",
    )
}
#: In an id the thing comes before what is done to it. In a title, these verbs come first.
_VERBS = frozenset(
    re.findall(
        r"\w+",
        "add analyse analyze book cancel check classify compare convert count create delete "
        "describe detect extract fetch find generate get inspect list parse read redact remove "
        "render resize review rewrite scrape search select send shorten summarise summarize "
        "transcribe translate update validate verify write",
    )
)


def in_words(name: str) -> str:
    """A name as it reads within a sentence: `page_html` is "page HTML"."""
    return " ".join(_SPELLINGS.get(word, word) for word in _SEPARATORS.split(name) if word)


def title_from(name: str) -> str:
    words = in_words(name)
    return words[:1].upper() + words[1:]


def _title_from_id(id: str) -> str:
    """`text.translate` is "Translate text", and `text.count_words` is "Count words"."""
    *_, thing, job = "", *id.split(".")
    if job in _VERBS:
        return title_from(f"{job}_{thing}")
    return title_from(job if "_" in job else f"{thing}_{job}")


class Titles:
    """The titles that one reader sees. It keeps what it has looked up, so make one a request."""

    def __init__(self, catalog: Catalog, caller: Caller | None) -> None:
        self._catalog = catalog
        self._caller = caller
        self._of_capability: dict[str, str] = {}

    def of_listing(self, name: str) -> str:
        if (former := name.partition("~deleted-")[0]) != name:
            return f"{title_from(former.partition('/')[2])} (deleted)"
        version = self._catalog.find(name)
        is_readable = version and version.is_readable_by(self._caller)
        title = version.listing.presentation.title if version and is_readable else None
        return title or title_from(name.partition("/")[2])

    def of_offer(self, capability: Capability) -> str:
        """One listing's title for a capability. An id's leading account name is no part of it."""
        if capability.title:
            return capability.title
        prefix, _, rest = capability.id.partition(".")
        # Only its owner offers an account's id, so any one listing tells.
        some = next(iter(self._catalog.offering(capability.id)), None)
        is_accounts = some and some.listing.name.startswith(f"{prefix}/")
        return _title_from_id(rest if is_accounts and rest else capability.id)

    def of_capability(self, id: str) -> str:
        """The oldest admitted listing names a shared id, so that no newcomer can rename it."""
        if id not in self._of_capability:
            listed = (v for v in self._catalog.offering(id) if v.is_listed_for(self._caller))
            first = min(listed, key=lambda v: (not v.is_open_to_all, v.listing.id), default=None)
            title = self.of_offer(first.offers[id].capability) if first else _title_from_id(id)
            self._of_capability[id] = title
        return self._of_capability[id]

    def of_workflow(self, capability_ids: Sequence[str]) -> str:
        """Its first and last steps, like "Read a web page, then write a brief"."""
        ids = list(dict.fromkeys(capability_ids))
        if not ids[1:]:
            return "".join(map(self.of_capability, ids))
        first, last = self.of_capability(ids[0]), self.of_capability(ids[-1])
        is_acronym = last[1:2].isupper()
        return f"{first}, then {last if is_acronym else last[0].lower() + last[1:]}"
