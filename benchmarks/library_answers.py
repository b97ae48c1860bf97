"""Has real libraries extract and summarise HTML pages, for `benchmarks.real_answers`.

It runs in an environment of its own, and imports nothing of Piecework's:

    python -m venv /tmp/libraries
    /tmp/libraries/bin/pip install trafilatura readability-lxml justext html2text sumy numpy
    /tmp/libraries/bin/python benchmarks/library_answers.py /usr/share/doc > answers.jsonl
"""

import json
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

_MOST_PAGE_BYTES = 150_000
#: The summarisers get this much of a page's text, since some take quadratic time.
_LEAST_TEXT, _MOST_TEXT = 600, 8_000


def _readability(html: str) -> str:
    article = import_module("readability").Document(html).summary()
    return str(import_module("lxml.html").fromstring(article).text_content())


def _justext(html: str) -> str:
    justext = import_module("justext")
    paragraphs = justext.justext(html.encode(), justext.get_stoplist("English"))
    return "\n".join(each.text for each in paragraphs if not each.is_boilerplate)


EXTRACTORS: dict[str, Callable[[str], str]] = {
    "trafilatura": lambda html: import_module("trafilatura").extract(html) or "",
    "readability": _readability,
    "justext": _justext,
    "html2text": lambda html: import_module("html2text").html2text(html),
}
#: sumy's module and class for each, and how many sentences it is asked for.
SUMMARISERS = {
    "lex_rank": ("LexRankSummarizer", 3),
    "text_rank": ("TextRankSummarizer", 2),
    "lsa": ("LsaSummarizer", 3),
    "luhn": ("LuhnSummarizer", 1),
    "sum_basic": ("SumBasicSummarizer", 2),
}


class _Tokenizer:
    """sumy's own needs data that NLTK downloads."""

    language = "english"

    def to_sentences(self, paragraph: str) -> list[str]:
        return re.split(r"(?<=[.!?])\s+", paragraph)

    def to_words(self, sentence: str) -> list[str]:
        return re.findall(r"[^\W\d_]+", sentence)


def _summaries(text: str) -> dict[str, str]:
    document = import_module("sumy.parsers.plaintext").PlaintextParser(text, _Tokenizer()).document
    summaries = {}
    for module, (name, count) in SUMMARISERS.items():
        summariser = getattr(import_module(f"sumy.summarizers.{module}"), name)()
        summaries[module] = " ".join(map(str, summariser(document, count)))
    return summaries


def _answers(html: str) -> dict[str, Any]:
    extracts = {name: extract(html) for name, extract in EXTRACTORS.items()}
    text = extracts["trafilatura"][:_MOST_TEXT]
    summaries = _summaries(text) if len(text) >= _LEAST_TEXT else {}
    return {"html": html, "extracts": extracts, "text": text, "summaries": summaries}


if __name__ == "__main__":
    for page in sorted(Path(sys.argv[1]).rglob("*.html")):
        if page.is_file() and 0 < page.stat().st_size <= _MOST_PAGE_BYTES:
            print(json.dumps(_answers(page.read_text(errors="replace"))))
