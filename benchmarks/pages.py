"""Every page of the web app, with a large catalog and large books.

Usage: python -m benchmarks.pages [LISTINGS] [ENTRIES]
Pages are found by following links, so none that is added later is left out.
"""

import statistics
import sys
import time
from collections import deque
from random import Random
from urllib.parse import parse_qsl, urlsplit

import httpx
import uvloop
from selectolax.lexbor import LexborHTMLParser

from benchmarks import history, rig, search
from piecework.server.web.site import ROUTES

_READS = 11
_AIM_MS = 200
#: Links do not lead to what is typed into a form.
_TYPED = (
    "/?q=count+words",
    "/?sort=price",
    "/dictionary?q=page",
    "/playground?capability=text.count_words",
    "/agents/seller/bench",
)
#: Parameters that make another kind of page. For the rest, one value stands for all.
_MODES = ("by", "book", "mode", "sort", "tab", "days", "status")


def page_patterns() -> list[list[str]]:
    pages = [route for route in ROUTES if "GET" in route.http_methods]
    found = [path.split("/") for route in pages for path in route.paths]
    return sorted(found, key=lambda parts: sum(part.startswith("{") for part in parts))


def kind_of(address: str, patterns: list[list[str]]) -> str | None:
    url = urlsplit(address)
    parts = url.path.split("/")
    for pattern in patterns:
        pairs = zip(pattern, parts, strict=False)
        if len(pattern) == len(parts) and all(a == b or a.startswith("{") for a, b in pairs):
            query = [f"{k}={v}" if k in _MODES else k for k, v in sorted(parse_qsl(url.query))]
            return "/".join(pattern) + (f"?{'&'.join(query[:2])}" if query else "")
    return None


def _visit(browser: httpx.Client, who: str) -> list[tuple[float, float, str]]:
    """For each kind of page that they can reach: its median and first times, and its name."""
    patterns, seen, times = page_patterns(), set[str](), []
    waiting = deque(["/", "/home", *_TYPED])
    while waiting:
        address = waiting.popleft()
        if not (kind := kind_of(address, patterns)) or kind in seen:
            continue
        seen.add(kind)
        started = time.perf_counter()
        with browser.stream("GET", address) as first:
            if "html" not in first.headers.get("content-type", "") or first.is_redirect:
                continue
            html = LexborHTMLParser(first.read())
        first_ms = (time.perf_counter() - started) * 1000
        first.raise_for_status()
        waiting += [link.attributes["href"] or "" for link in html.css('a[href^="/"]')]
        reads = [browser.get(address).elapsed.total_seconds() * 1000 for _ in range(_READS)]
        times.append((statistics.median(reads), first_ms, f"{who} {kind}"))
    return times


def _until_searchable(market: rig.Served) -> None:
    market.operator.request("GET", "/v1/search", query={"q": "words"})


def main(listings: int = 10_000, entries: int = 1_000_000) -> None:
    def stock(url: str) -> None:
        uvloop.run(search.stock(url, search.Language(Random(1)), listings))

    with rig.served(stock, PIECEWORK_SECRET_KEY=search.SECRET_KEY) as market:
        uvloop.run(history.write(market, entries))
        _until_searchable(market)
        times = []
        for who in ("stranger", "customer", "seller", "operator"):
            with httpx.Client(base_url=market.url, timeout=120, trust_env=False) as browser:
                if who != "stranger":
                    asked = {"account": who}
                    browser.get(
                        market.operator.request("POST", "/v1/sign-in-links", body=asked)["url"]
                    )
                times += _visit(browser, who)
    times.sort(reverse=True)
    for median, first, name in times[:20]:
        print(f"  {name:70} median {median:6.1f} ms, first {first:6.1f} ms")
    medians = [median for median, _, _ in times]
    usual = statistics.median(medians)
    print(f"{len(times)} pages: median {usual:.0f} ms, slowest {medians[0]:.0f} ms")
    print(f"Over {_AIM_MS} ms: {sum(median > _AIM_MS for median in medians)}")
    print("Slowest first reading: {1:.0f} ms, {2}".format(*max(times, key=lambda each: each[1])))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
