"""Detects a web address or a file's name that was given in place of a page's content.

An agent would read the address as if it were the page, and be paid for echoing it.
"""

import re

#: The dictionary's fields of HTML, each with the field for the address that it came from.
ADDRESS_FIELDS = {"page_html": "page_url", "pages_html": "page_urls"}
PAGE_FIELDS = frozenset({*ADDRESS_FIELDS, "page_text", "page_texts", "page_markdown"})
_MOST_CHARS = 8_000
#: A list's items share these, which bounds the work.
_MOST_CHARS_OF_LIST = 250_000
#: Markup, or the full stop and commas of languages that are written without spaces. Ruling these
#: out first lets an address's path match whatever is left, so the patterns take linear time.
_SIGN_OF_CONTENT = re.compile("[<>\u3001\u3002\uff0c]")
_URL = re.compile(r"https?://.+", re.IGNORECASE)
#: Such as example.com/news, localhost:8000/ and ./page.html.
_HOST_OR_FILE = re.compile(r"[\w@~:./\\-]*\w(?:\.[^\W\d]{2,}|:\d{2,5})(?:[/?#].*)?")


def addresses_in(field: str, text: object) -> list[str]:
    """The addresses that the text consists of. It has none if it has anything else."""
    if not isinstance(text, str) or len(text) > _MOST_CHARS or _SIGN_OF_CONTENT.search(text):
        return []
    words, is_html = text.split(), field in ADDRESS_FIELDS
    found = (_URL.fullmatch(it) or (is_html and _HOST_OR_FILE.fullmatch(it)) for it in words)
    return words if all(found) else []


def address_fault(field: str, value: object) -> str | None:
    """What is wrong with the value of one of the dictionary's fields, if it is an address."""
    items = value if isinstance(value, list) else [value]
    short = (
        it for it in items if isinstance(it, str) and len(it) * len(items) <= _MOST_CHARS_OF_LIST
    )
    if field in PAGE_FIELDS and any(addresses_in(field, item) for item in short):
        return (
            "this is only an address or a file's name, and agents do not fetch it. "
            "Give the page's content instead."
        )
    return None
