"""Every reader of a user's file, through its command, route or form, in every syntax."""

import asyncio
import json
import re
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import yaml
from click.testing import CliRunner

from piecework.cli.main import main
from tests.cli.terminal import environment
from tests.harness.browsers import reading
from tests.harness.imports import api, tool
from tests.harness.markets import capability, manifest

#: A text that starts with "=" is written without it and without quotes.
NUMBER = re.compile(r"""["']?=([\d.e-]+)["']?""")
PRICE = {"base": "=0.10", "per_second": "=1e-3"}
#: It is quoted, and never called.
RUNTIME = {"kind": "http", "url": "http://127.0.0.1:1/"}
MANIFEST = manifest(capability(price=PRICE), version="=1.10", runtime=RUNTIME)
STEP = {"capability": "text.count_words", "input": {"text": "café"}, "version": "=1.10"}
FIELD = {"name": "cafe_rating", "description": "Of a café.", "schema": {"maximum": "=1.10"}}
CASE = {"name": "café", "capability": "text.count_words", "input": {"text": "a b"}}
CASES = [CASE | {"checks": {"word_count": {"max": "=1.10"}}}]
VERSION = {"name": "café", "version": "=1.10"}
DESCRIPTIONS = {
    "a2a": VERSION | {"url": "https://a.example", "skills": [{"id": "chat"}]},
    "mcp": {"serverInfo": VERSION, "tools": [tool("find", {})]},
    "openapi": api(("find", {}, {})) | {"info": VERSION},
    "apify": VERSION | {"input": {"properties": {}}},
}
FUNCTION = {"name": "rate", "parameters": {"properties": {"stars": {"maximum": "=1.10"}}}}
AGENT = """
from piecework import Agent

agent = Agent("counter", version="1.0.0", description="Counts words.")

@agent.capability("text.count_words", outputs=["word_count"], price="0.001")
async def count(text: str):
    "Counts the words in a text."
    return {"word_count": len(text.split())}

@agent.capability("text.echo", outputs=["summary"], price="0.001")
async def echo(named_entities: list):
    "Says what it was given."
    return {"summary": str(named_entities)}
"""
ENTITIES = [{"name": "café", "kind": "place", "weight": "=1.10"}]


class Reader(NamedTuple):
    #: A command with FILE in it, or the path that the file is posted to.
    way: str
    document: object
    #: A pattern for what it prints, once it has read the document rightly.
    reads: str
    #: A word of the document to misspell, where only some words may stand.
    word: str | None = None
    as_operator: bool = False


PRICED = r'(?s)"version": ?"1\.10".*"base": ?"0\.100000".*"per_second": ?"0\.001000"'
READERS = [
    Reader("check FILE --json", MANIFEST, PRICED, "per_second"),
    Reader("check - --json", MANIFEST, PRICED, "per_second"),
    Reader("publish FILE --json", MANIFEST, PRICED, "word_count"),
    Reader("/v1/agents", MANIFEST, PRICED, "word_count"),
    Reader("/sell/publish", MANIFEST, r"Version 1\.10 was published before", "word_count"),
    Reader("workflow FILE --quote --json", {"steps": [STEP]}, '"expected": "0.1', "count_words"),
    Reader("fields import FILE --dry-run", {"fields": [FIELD]}, "cafe_rating", "schema", True),
    Reader("/v1/dictionary?dry_run=true", {"fields": [FIELD]}, "cafe_rating", "schema", True),
    Reader("/v1/fields?dry_run=true", FIELD, r'café.*"maximum":1\.1', "schema"),
    Reader("eval agent.py FILE", CASES, r"(?s)café.*1\.1", "word_count"),
    Reader("test agent.py text.echo named_entities=@FILE", ENTITIES, r"café.*'weight': 1\.1"),
    Reader("import openai FILE --dry-run --json", {"tools": [FUNCTION]}, r'"maximum": 1\.1'),
    *(
        Reader(f"import {kind} FILE --dry-run --json", described, r'"version": "1\.10"')
        for kind, described in DESCRIPTIONS.items()
    ),
]
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {as_toml(each)}' for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[\n" + "".join(f"  {as_toml(each)},\n" for each in value) + "]"
    return json.dumps(value, ensure_ascii=False)


def written(document):
    """By syntax, below a comment. A TOML file cannot be a list."""
    texts = {
        "yaml": "# Saved.\n" + yaml.safe_dump(document, sort_keys=False, allow_unicode=True),
        "json": "// Saved.\n" + json.dumps(document, indent=2, ensure_ascii=False),
    }
    if isinstance(document, dict):
        entries = (f'"{key}" = {as_toml(each)}\n' for key, each in document.items())
        texts["toml"] = "# Saved.\n" + "".join(entries)
    return {syntax: NUMBER.sub(r"\1", text) for syntax, text in texts.items()}


def ambiguous(text, syntax, word):
    """Each is a text, the line of its fault, and a pattern for the cause."""
    entry = re.search(r'(?P<indent> *)(?P<key>"?\w+"?)(?P<sign>:| =) 1\.10', text)
    line, name = text.count("\n", 0, entry.start()) + 1, entry["key"].strip('"')
    is_inline = syntax == "toml" and text[entry.start() - 1] != "\n"
    between = ", " if is_inline else ",\n" if syntax == "json" else "\n"
    again = f"{entry[0]}{between}{entry['indent']}{entry['key']}{entry['sign']} 2"
    yield text.replace(entry[0], again), line + between.count("\n"), "repeated"
    yield text.replace("1.10", "{a: 1,000}" if syntax == "yaml" else "1,000"), line, "comma"
    yield text.replace(entry[0], entry[0].replace(entry["key"], f"“{name}”")), line, "curly"
    if syntax == "yaml":
        yield text.replace(entry[0], f"\t{entry[0].lstrip()}"), line, "not tabs"
    if word:
        misspelt = text.replace(word, word[:-1]).replace("1.10", "2.0")
        yield misspelt, text.count("\n", 0, text.index(word)) + 1, "you mean"


async def answer(reader, file, party, browser):
    if reader.way.startswith("/sell"):
        await browser.open(reader.way)
        await browser.submit(reader.way, files={"file": (file.name, file.read_bytes())})
        return browser.html.body.text()
    if reader.way.startswith("/"):
        return (await party.post(reader.way, content=file.read_bytes())).text
    words = reader.way.replace("FILE", file.name).split()
    options = {"input": file.read_bytes(), "env": environment(party), "catch_exceptions": False}
    return (await asyncio.to_thread(CliRunner().invoke, main, words, **options)).output


def expectations(reader, encodings):
    """Each is a file's name, its content and a pattern for the answer."""
    for syntax, text in written(reader.document).items():
        name = f"saved.{syntax}"
        yield name, text.replace("\n", "\r\n").encode(next(encodings)), reader.reads
        for damaged, line, cause in ambiguous(text, syntax, reader.word):
            file = f"{name}: " if "FILE" in reader.way else ""
            yield name, damaged.encode(next(encodings)), f"{file}line {line}: .*{cause}"


async def test_each_reader_takes_a_file_as_it_was_saved_or_names_its_line(
    market, seller, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("agent.py").write_text(AGENT)
    encodings, wrong = cycle(ENCODINGS), []
    async with reading(market, seller) as browser:
        for reader in READERS:
            party = market.operator if reader.as_operator else seller
            for name, content, pattern in expectations(reader, encodings):
                (file := Path(name)).write_bytes(content)
                if not re.search(pattern, said := await answer(reader, file, party, browser)):
                    wrong.append(f"{reader.way}, {name}, {pattern}: {' '.join(said.split())[:400]}")
    assert not wrong, "\n".join(wrong)
