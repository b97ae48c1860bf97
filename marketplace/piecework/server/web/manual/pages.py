"""The manual's pages as Markdown: their files, their table of contents and their links."""

import posixpath
import re
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from msgspec import Struct

from piecework.sdk.client.saved_login import DEFAULT_URL

#: Symbolic links to the project's documents in a checkout, and copies of them in a wheel.
FILES = Path(__file__).parent / "files"
#: Stands for the marketplace's address in what is cached, since that may differ by request.
ORIGIN = "https://marketplace.invalid"

#: By page, the function that gives the blocks of Markdown after its introduction. They load the
#: command and the SDK, so they are imported when they are first needed.
COMMITTED = {"limits": "constants:limits_reference", "settings": "constants:settings_reference"}
_SERVED_ONLY = {
    "commands": "commands:commands_reference",
    "errors": "error_codes:errors_reference",
    "manifest-fields": "manifest_keys:manifest_reference",
    "python-api": "python_names:python_reference",
}
#: Their readers start a marketplace of their own, so their examples keep its address.
_OWN_MARKETPLACE = ("Operating", "The project")

_ENTRY = re.compile(r"^- \[(.+?)\]\((.+?)\)(.*)$", re.MULTILINE)
_CODE_OR_LINK = re.compile(
    r"^ *```(?s:.*?)^ *```|`[^`\n]+`|!?\[(?P<text>(?:[^][]|\[[^][]*\])*)\]\((?P<target>[^)\s]+)\)",
    re.MULTILINE,
)
#: Alone between backticks, the address is the statement of a default.
_EXAMPLE_ADDRESS = re.compile(rf"(?<!`){re.escape(DEFAULT_URL)}|{re.escape(DEFAULT_URL)}(?!`)")


class Page(Struct, frozen=True):
    name: str
    title: str
    #: Its place in the project, such as `docs/buying.md`.
    file: str
    section: str = ""

    @property
    def path(self) -> str:
        return "/docs" if self is INDEX else f"/docs/{self.name}"


INDEX = Page("index", "Manual", "docs/index.md")


@cache
def contents() -> dict[str, list[Page]]:
    """The pages under each heading of the index."""
    sections = (part.partition("\n") for part in _read(INDEX.file).split("\n## ")[1:])
    return {
        section: [
            Page(Path(target).stem.lower(), title, _resolved(INDEX, target), section)
            for title, target, _ in _ENTRY.findall(entries)
            if target.endswith(".md")
        ]
        for section, _, entries in sections
    }


@cache
def pages() -> dict[str, Page]:
    listed = (page for section in contents().values() for page in section)
    return {page.name: page for page in (INDEX, *listed)}


@cache
def attachments() -> dict[str, Path]:
    """The images and example files, by their paths under `/docs/`."""
    folder = FILES / "docs"
    found = (*folder.glob("*.*"), *folder.glob("*/*.*"))
    return {str(file.relative_to(folder)): file for file in found if file.suffix != ".md"}


@cache
def source(page: Page) -> str:
    """The whole page, with its links as they are written."""
    return generated(page.name) if page.name in _SERVED_ONLY else _read(page.file)


def generated(name: str) -> str:
    """The page's introduction is written by hand, and ends at its first section."""
    introduction = _read(f"docs/{name}.md").partition("\n## ")[0].strip()
    blocks = resolve_name(f"{__package__}.{(COMMITTED | _SERVED_ONLY)[name]}")()
    return "\n\n".join([introduction, *filter(None, blocks)]) + "\n"


@cache
def served(page: Page, *, as_markdown: bool) -> str:
    """The page with its links and examples at `ORIGIN`. Markdown links to Markdown."""

    def relinked(found: re.Match[str]) -> str:
        if not (target := found["target"]):
            return found[0]
        address = _address(page, target, as_markdown)
        return f"{found[0].removesuffix(f'{target})')}{address})" if address else found["text"]

    text = _CODE_OR_LINK.sub(relinked, source(page))
    return text if page.section in _OWN_MARKETPLACE else _EXAMPLE_ADDRESS.sub(ORIGIN, text)


def _address(page: Page, target: str, as_markdown: bool) -> str | None:
    """Where the server has what a link leads to. It has no source files."""
    origin = ORIGIN if as_markdown else ""
    if target.startswith(DEFAULT_URL):
        return origin + (target.removeprefix(DEFAULT_URL) or "/")
    if re.match(r"[a-z]+:", target):
        return target
    path, mark, anchor = target.partition("#")
    file = _resolved(page, path) if path else page.file
    if linked := next((each for each in pages().values() if each.file == file), None):
        return origin + (f"/docs/{linked.name}.md" if as_markdown else linked.path) + mark + anchor
    return f"{origin}/{file}" if file.removeprefix("docs/") in attachments() else None


def _resolved(page: Page, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page.file), path))


def _read(file: str) -> str:
    return (FILES / file).read_text("utf-8")
