"""How long a search takes among 100,000 listings: `python -m benchmarks.search`."""

import asyncio
from argparse import ArgumentParser
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from random import Random
from resource import RUSAGE_SELF, getrusage
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import aiohttp
import asyncpg
from aiohttp import web

from benchmarks import relevance
from piecework.server.catalog.contracts import Contract
from piecework.server.clock import Clock
from piecework.server.db.encryption import Cipher
from piecework.server.embedded.services import embedded_services
from piecework.server.lifecycle import open_marketplace
from piecework.server.main import listen, serving, url_of
from piecework.server.marketplace import Marketplace
from piecework.server.processes import run_until_signalled
from piecework.server.search.embeddings import VectorStore
from piecework.server.search.index import Indexer, digest
from piecework.server.search.text import query_terms
from piecework.server.settings import Settings
from piecework_routing.reputation.observations import Observation
from piecework_routing.reputation.profiles import Profile
from piecework_schemas import wire
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.money import Money
from piecework_schemas.prices import Price

LISTINGS = 100_000
CAPABILITIES = 5_000
SECRET_KEY = "a-secret-key-for-a-benchmark-only"  # noqa: S105
ACCOUNTS = 1_000
VOCABULARY = 30_000
DIMENSIONS = 384
RUNS = 40
#: Before the benchmark, so that the made-up profiles do not count as news.
PAST = datetime(2020, 1, 1, tzinfo=UTC)
FIELDS = ("text", "summary", "page_html", "page_title", "page_text", "keywords", "reply")

Query = dict[str, str]


class Language:
    """Made-up words and Chinese characters, whose frequencies follow Zipf's law."""

    def __init__(self, random: Random) -> None:
        self.random = random
        syllables = [first + second for first in "bdfgklmnprtv" for second in "aiou"]
        self.words = ["".join(random.choices(syllables, k=4)) for _ in range(VOCABULARY)]
        self._characters = [chr(0x4E00 + number) for number in range(3_000)]
        self._weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    def say(self, words: int) -> str:
        return " ".join(self.random.choices(self.words, cum_weights=self._weights, k=words))

    def say_in_chinese(self, length: int) -> str:
        weights = self._weights[: len(self._characters)]
        return "".join(self.random.choices(self._characters, cum_weights=weights, k=length))


def manifests(language: Language, listings: int) -> Iterator[Manifest]:
    """One capability each, with about 45 words. One in ten is described in Chinese."""
    random = language.random
    for number in range(listings):
        kind = number % CAPABILITIES
        capability = Capability(
            id=f"{language.words[kind // 50]}.{language.words[kind]}",
            description=language.say(25) if number % 10 else language.say_in_chinese(40),
            use_when=language.say(10),
            inputs=(FIELDS[kind % 3],),
            outputs=(FIELDS[3 + kind % 4],),
            price=Price(Money(random.randrange(1_000, 1_000_000))),
        )
        name, description = f"{language.say(1)}-{number}", language.say(10)
        yield Manifest(name=name, version="1", description=description, capabilities=(capability,))


def profile(number: int, capability: str, random: Random) -> bytes:
    made = Profile()
    for _ in range(3):
        seen = Observation(
            listing_id=f"listing_{number}",
            capability_id=capability,
            version_id=f"version_{number}",
            customer_id="customer",
            at=PAST.timestamp(),
            verified=random.random() < 0.8,
            seconds=random.uniform(0.1, 10),
            charged=0,
            ceiling=0,
            base=0,
        )
        made.observe(seen)
    return wire.encode(made)


async def stock(url: str, language: Language, listings: int) -> None:
    """Writes the catalog straight into the database. One listing in five has a record."""
    made = list(enumerate(manifests(language, listings)))
    offered = [each.capabilities[0] for _, each in made]
    cipher = Cipher([SECRET_KEY])
    tables: dict[str, list[tuple[Any, ...]]] = {
        "accounts id name admitted created_at": [
            (f"account_{n}", f"seller{n}", True, PAST) for n in range(ACCOUNTS)
        ],
        "contracts capability_id terms": [
            *{each.id: wire.encode(Contract.set_by(each)) for each in offered}.items()
        ],
        "listings id account_id name current_version_id signing_secret": [
            (id, f"account_{n % ACCOUNTS}", m.name, f"version_{n}", cipher.encrypt(b"", id))
            for n, m in made
            for id in [f"listing_{n}"]
        ],
        "versions id listing_id version manifest published_at": [
            (f"version_{n}", f"listing_{n}", "1", wire.encode(m), PAST) for n, m in made
        ],
        "profiles listing_id capability_id profile saved_at": [
            (f"listing_{n}", offered[n].id, profile(n, offered[n].id, language.random), PAST)
            for n in range(0, listings, 5)
        ],
    }
    connection = await asyncpg.connect(url)
    for names, rows in tables.items():
        table, *columns = names.split()
        await connection.copy_records_to_table(table, records=rows, columns=columns)
    await connection.close()


def queries(language: Language) -> dict[str, Callable[[], Query]]:
    random, common = language.random, language.words[:32]
    filters = {"input": "text", "max_price": "0.5", "min_quality": "0.5"}
    return {
        "a rare word": lambda: {"q": random.choice(language.words[10_000:])},
        "the commonest word": lambda: {"q": common[0]},
        "three words": lambda: {"q": language.say(3)},
        "the 32 commonest words": lambda: {"q": " ".join(random.sample(common, 32))},
        "32 middling words": lambda: {
            "q": " ".join(random.sample(language.words[1_000:1_300], 32))
        },
        "Chinese": lambda: {"q": language.say_in_chinese(8)},
        "words, filters, by price": lambda: {"q": language.say(3), "sort": "price", **filters},
        "no words or filters": dict,
        "filters, by price": lambda: {"sort": "price", **filters},
        "filters, by speed": lambda: {"sort": "speed", "output": "page_title", "min_speed": "0.2"},
        "a later page": lambda: {"sort": "quality", "cursor": f"quality-{700 << 58:x}"},
        "a page of 500": lambda: {"q": language.say(3), "limit": "500"},
    }


async def report(name: str, work: Callable[[], Awaitable[object]]) -> None:
    wall_ms, cpu_ms = [], []
    for _ in range(RUNS):
        wall, cpu = perf_counter(), process_time()
        await work()
        wall_ms.append((perf_counter() - wall) * 1000)
        cpu_ms.append((process_time() - cpu) * 1000)
    figures = (median(wall_ms), max(wall_ms), median(cpu_ms), max(cpu_ms))
    print(f"{name:28}", *(f"{figure:10.1f}" for figure in figures))


async def report_queries(url: str, language: Language) -> None:
    print(f"{'ms':28}", *(f"{each:>10}" for each in ("median", "worst", "CPU median", "CPU worst")))
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:
        for name, query in queries(language).items():

            async def search(query: Callable[[], Query] = query) -> None:
                async with http.get("/v1/search", params=query()) as response:
                    await response.read()

            await report(name, search)


async def report_upkeep(market: Marketplace, random: Random, listings: int) -> None:
    """On a second index, as the first may fit into memory that loading the catalog left free."""
    indexer = Indexer(market.catalog, market.dictionary, market.reputation.profiles, lambda _: None)
    before_kib = getrusage(RUSAGE_SELF).ru_maxrss
    indexer.note_listings(None)
    await indexer.catch_up()
    grown_kib = getrusage(RUSAGE_SELF).ru_maxrss - before_kib

    async def refile() -> None:
        indexer.note_listings([f"listing_{random.randrange(listings)}"])
        await indexer.catch_up()

    await report("filing one listing again", refile)
    print(f"An index adds {grown_kib / 1024:.0f} MiB to a process.")


def vector_for(text: str) -> list[float]:
    """Texts that begin alike are near each other."""
    subject, noise = Random(text[:4]), Random(text)
    return [subject.gauss() + 0.5 * noise.gauss() for _ in range(DIMENSIONS)]


@asynccontextmanager
async def made_up_embedder() -> AsyncIterator[str]:
    async def embed(request: web.Request) -> web.Response:
        texts = enumerate((await request.json())["input"])
        data = [{"index": index, "embedding": vector_for(text)} for index, text in texts]
        return web.json_response({"data": data})

    app = web.Application()
    app.router.add_post("/embeddings", embed)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def stock_vectors(url: str, language: Language, listings: int) -> None:
    """All at once, which is quicker than the background work that a server would do."""
    offered = (each.capabilities[0] for each in manifests(language, listings))
    texts = (f"{each.id}: {each.description} {each.use_when}" for each in offered)
    rows = ((digest("made-up"), digest(text), vector_for(text), PAST) for text in texts)
    connection = await asyncpg.connect(url)
    await connection.copy_records_to_table("search_vectors", records=rows)
    await connection.execute("CREATE EXTENSION IF NOT EXISTS vector; ANALYZE search_vectors")
    await connection.execute("SET maintenance_work_mem = '1GB'")
    await connection.execute(VectorStore("made-up").index_statement(DIMENSIONS))
    await connection.close()


async def measure(given: dict[str, Any], listings: int, *, by_meaning: bool) -> None:
    async with open_marketplace(Settings(**given), Clock(), Random(1)):
        pass
    await stock(given["database_url"], language := Language(Random(1)), listings)
    async with AsyncExitStack() as stack:
        if by_meaning:
            await stock_vectors(given["database_url"], Language(Random(1)), listings)
            embedder = await stack.enter_async_context(made_up_embedder())
            given |= {"model_url": embedder, "embedding_model": "made-up"}
        listener, began = stack.enter_context(listen("127.0.0.1", 0)), perf_counter()
        market = await stack.enter_async_context(serving(Settings(**given), listener))
        print(f"The server started in {perf_counter() - began:.1f} s.")
        await report_build(url_of(listener))
        await report_queries(url_of(listener), language)
        if not by_meaning:
            await report_upkeep(market, language.random, listings)


async def report_build(url: str) -> None:
    """The first search waits for the index, while other requests are answered."""
    wall, cpu, waits_ms = perf_counter(), process_time(), list[float]()
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:
        first = asyncio.ensure_future(http.get("/v1/search?limit=1"))
        while not (waits_ms and first.done()):
            await asyncio.wait([first], timeout=0.1)
            asked = perf_counter()
            await (await http.get("/v1/fields/text")).read()
            waits_ms.append((perf_counter() - asked) * 1000)
        await (await first).read()
    print(
        f"The index was ready {perf_counter() - wall:.1f} s later ({process_time() - cpu:.1f} s of "
        f"CPU). Other requests took {median(waits_ms):.0f} ms, at worst {max(waits_ms):.0f} ms."
    )


async def until_stopped(work: Awaitable[None], stop: asyncio.Event) -> None:
    working, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop.wait())
    stopping.add_done_callback(lambda _: working.cancel())
    await working


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, default=LISTINGS)
    parser.add_argument("--meaning", action="store_true", help="with made-up embeddings")
    parser.add_argument("--relevance", action="store_true", help="judge the stemmer instead")
    asked = parser.parse_args()
    if asked.relevance:
        relevance.report(query_terms)
        return
    with TemporaryDirectory() as home, embedded_services(Path(home), print) as services:
        given = {
            "database_url": services.database_url,
            "nats_url": services.nats_url,
            "nats_account_seed": services.nats_account_seed,
            "operator_key": "an-operator-key-for-a-benchmark",
            "secret_key": SECRET_KEY,
            "home": home,
        }
        work = measure(given, asked.listings, by_meaning=asked.meaning)
        run_until_signalled(lambda stop: until_stopped(work, stop))


if __name__ == "__main__":
    main()
