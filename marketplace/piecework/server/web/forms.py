"""HTML forms: parsing their bodies, reading fields and uploads, and wording their errors."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar
from urllib.parse import parse_qsl

from markupsafe import Markup, escape
from msgspec import Struct
from multipart import (  # type: ignore[import-untyped]
    MultipartError,
    MultipartSegment,
    PushMultipartParser,
    parse_options_header,
)

from piecework.server.web.amounts import shown_amount
from piecework.server.web.titles import title_from
from piecework_schemas import limits, wire
from piecework_schemas.documents import reader
from piecework_schemas.errors import InvalidRequest, PieceworkError, TooLarge, TryLater, quoted
from piecework_schemas.money import Money
from piecework_schemas.text import NotText, decode, label_of

T = TypeVar("T")

#: Room for a field's name and the longest name that a file can have.
_PART_HEADER_BYTES = 1_200

#: The label of the control that stands for an option of the API, or of the command.
_LABELS = {
    "max_price": "Price limit",
    "offer_as": "Offered as",
    "max_row_price": "Limit for one row",
    "topup_minimum": "Top-up minimum",
    "topup_maximum": "Top-up maximum",
    "--accept": "Reach more tasks",
    "--actor": "Model or actor",
    "--client-id": "Client ID",
    "--column": "Columns",
    "--decimal": "Decimal mark",
    "--encoding": "Encoding",
    "--map": "More mappings",
    "--meter": "Meters",
    "--model": "Model or actor",
    "--name": "Listing name",
    "--only": "Only these operations",
    "--price": "Price of a call",
    "--read-only": "Changes nothing",
    "--sample-effects": "Call it although it may change something",
    "--sheet": "Sheet",
    "--skip-bad-rows": "Skip bad rows",
    "--token-url": "Token URL",
    "--url": "Address to call",
    "--visibility": "Who can find it",
}
#: What a page offers in place of these, where that is not a labelled control.
_PHRASES = {
    "--exclude": "no tick",
    "--include": "a tick",
    "at /v1/search": "in the store",
    "Upload it to /v1/files, and give the id that comes back": "Choose the file again",
}
#: The path and the title of the page that does what a command does.
_PAGES = {
    "agents edit": ("/sell/listings", "Listings"),
    "agents list": ("/", "the store"),
    "audit": ("/operate/books", "Audit"),
    "fields propose": ("/sell/fields", "Proposals"),
    "fields withdraw": ("/sell/fields", "Proposals"),
    "payouts": ("/operate/payouts", "Payout runs"),
    "quarantines": ("/operate/cases/accuracy", "Moderation"),
    "recovery": ("/operate/recovery", "Recovery"),
    "settings": ("/operate/settings", "Marketplace settings"),
    "topups": ("/wallet/topups", "Top-ups"),
}
_VERBS = {"with": "under", "run": "open", "that": "that under", "Book it": "Book it under"}
#: What an error says in the API's terms. Text in quotes is kept, unless it names an input field.
_API_TERM = re.compile(
    r'"[^"\n]*"'
    rf"|(?P<phrase>{'|'.join(_PHRASES)})\b"
    r"|\b(?P<verb>[Rr]un|with|See|that|Book it): +"
    rf"piecework (?P<command>{'|'.join(_PAGES)})\b[^\n]*"
    r"|(?<![\w./\[-])(?P<name>--[a-z-]+|[a-z]+(?:_[a-z]+)+)(?![\w\[]|\.\w)"
    r'(?: (?P<argument>\w*[=/][A-Z=/]{4,}\b|public\b|"[^"\n]*=FIELD"))?'
    r"|(?<![\w.])(?P<amount>-?\d{1,15}\.\d{6})(?!\w|\.\d)"
)
#: In other errors, a number with six places may be a customer's or an agent's, and no amount.
_CODES_WITH_AMOUNTS = {
    *(None, "invalid_request", "invalid_manifest", "conflict", "quote_stale", "no_plan"),
    *("insufficient_funds", "budget_exceeded", "price_above_cap"),
}
#: What the validator expected, as advice.
_EXPECTATIONS = {
    r"expected int >= (\S+)\.$": r"enter a whole number of \1 or more.",
    r"expected int <= (\S+)\.$": r"enter a whole number of \1 or less.",
    r"expected float >= (\S+)\.$": r"enter \1 or more.",
    r"expected float <= (\S+)\.$": r"enter \1 or less.",
    r"expected (?:int|int \| null), got .*": "enter a whole number.",
    r"[Ii]nvalid decimal string.*": "enter a number.",
    r"expected str of length >= 1\.$": "fill this in.",
    r"expected str of length >= (\d+)\.$": r"enter at least \1 characters.",
    r"expected str of length <= (\d+)\.$": r"enter at most \1 characters.",
    r"expected array of length >= (\d+)\.$": r"give at least \1.",
    r"expected array of length <= (\d+)\.$": r"give at most \1.",
}
_MISSING = re.compile(r'"([a-z_]+)" is required\.')
_PATH = re.compile(r"([a-z_][\w.\[\]-]*): (.+)", re.DOTALL)
_SUBJECT = re.compile(r'"?([a-z_]+)"?( (?:is|must|may|cannot) .+)', re.DOTALL)


class Upload(Struct, frozen=True):
    name: str
    media_type: str
    content: bytes


class Form:
    """A field that was not sent reads as empty."""

    def __init__(
        self, fields: Iterable[tuple[str, str]] = (), uploads: Iterable[tuple[str, Upload]] = ()
    ) -> None:
        #: A control may send several. `uploads` has the last of each.
        self.all_uploads = list(uploads)
        self.uploads = dict(self.all_uploads)
        self._values: dict[str, list[str]] = {}
        for name, value in fields:
            if "\0" in name + value:
                raise InvalidRequest("The form holds a NUL character.")
            self.add(name, value)

    def add(self, name: str, value: str) -> None:
        self._values.setdefault(name, []).append(value.replace("\r\n", "\n"))

    def remove(self, name: str) -> None:
        self._values.pop(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> str:
        """The field's last value, stripped of surrounding spaces."""
        return self.verbatim(name).strip()

    def verbatim(self, name: str) -> str:
        return self._values.get(name, [""])[-1]

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def items(self) -> list[tuple[str, str]]:
        return [(name, value) for name, values in self._values.items() for value in values]

    def whole_number(self, name: str) -> int | None:
        text = self[name]
        if text and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidRequest(
                f"{name}: {quoted(text)} is not a whole number. Write digits alone."
            )
        return int(text) if text else None

    def read(self, kind: type[T], *names: str, **more: object) -> T:
        """Convert fields to an API struct, with the API's validation. Empty ones are left out."""
        given = {name: self[name] for name in names if self[name]}
        return wire.convert(given | {k: v for k, v in more.items() if v is not None}, kind)


class RejectedForm:
    """A form whose action failed, to be shown again with its values and the error.

    The error appears once: at the field that it is about, or else at the top of the page.
    """

    def __init__(self, action: str, form: Form, error: PieceworkError) -> None:
        self.action = action
        self.form = form
        self.error = error
        self._labels: dict[str, str] = {}
        self._is_shown = False

    @property
    def idempotency_key_to_reuse(self) -> str | None:
        """The form's idempotency key, unless it is certain that the action did nothing."""
        is_in_doubt = isinstance(self.error, TryLater) or type(self.error) is PieceworkError
        return self.form["_once"] if is_in_doubt else None

    def error_at(self, name: str, label: str, currency: str) -> Markup | None:
        """Each field asks this as it is rendered, and is given the error if it is about it."""
        label = self._labels[name] = (
            escape(label).striptags().partition(" (")[0].removesuffix(" optional")
        )
        cause = None if self._is_shown else _cause_at(name, label, self.error.detail)
        self._is_shown |= bool(cause)
        return self._worded(cause[0].upper() + cause[1:], currency) if cause else None

    def error_at_top(self, currency: str) -> Markup | None:
        """Ask this after the form is rendered."""
        if self._is_shown:
            return None
        located = _PATH.fullmatch(text := self.error.detail)
        if located and (name := _last_name_in(located[1])):
            label = self._labels.get(name) or _LABELS.get(name) or title_from(name)
            text = f"{label}: {_as_advice(located[2])}"
        elif missing := _MISSING.fullmatch(text):
            text = f"{title_from(missing[1])} is required."
        return self._worded(text, currency)

    def _worded(self, text: str, currency: str) -> Markup:
        return in_page_words(text, currency, self.error.code, self._labels)


def _last_name_in(path: str) -> str | None:
    """None for a place in a document, such as `steps[2].bind`, which needs its whole path."""
    name = path.removeprefix("choices.").removeprefix("input.")
    return name if name.isidentifier() else None


def _cause_at(name: str, label: str, detail: str) -> str | None:
    """An error begins with the path of its field, or has the field as its subject."""
    located = _PATH.fullmatch(detail)
    if located and name in (located[1], located[1].rpartition(".")[2].partition("[")[0]):
        return _as_advice(located[2])
    about = _SUBJECT.fullmatch(located[2] if located else detail)
    if not about or about[1] != name:
        return None
    return "fill this in." if about[2] == " is required." else label + about[2]


def _as_advice(cause: str) -> str:
    for expectation, advice in _EXPECTATIONS.items():
        if found := re.match(expectation, cause):
            return found.expand(advice)
    return cause


def in_page_words(
    text: str, currency: str, code: str | None = None, labels: Mapping[str, str] = {}
) -> Markup:
    """Rewords an error or a warning: labels for options, links for commands, and usual amounts."""

    def reworded(term: re.Match[str]) -> str:
        if term["phrase"]:
            return _PHRASES[term["phrase"]]
        if term["command"]:
            verb = _VERBS.get(term["verb"], "Open")
            return Markup('{} <a href="{}">{}</a>.').format(verb, *_PAGES[term["command"]])
        if term["amount"] and code in _CODES_WITH_AMOUNTS:
            return shown_amount(Money.parse(term["amount"]), currency)
        name = term["name"] or term[0].strip('"')
        label = labels.get(f"input.{name}") or (
            term["name"] and (labels.get(name) or _LABELS.get(name))
        )
        if label and term["argument"]:
            return (
                f"{'Anyone' if term['argument'] == 'public' else term['argument']} under “{label}”"
            )
        return f"“{label}”" if label else term[0]

    pieces, end = [], 0
    for term in _API_TERM.finditer(text):
        pieces += [text[end : term.start()], reworded(term)]
        end = term.end()
    return Markup().join([*pieces, text[end:]])


def parse_form(content_type: str, body: bytes) -> Form:
    try:
        if content_type.startswith("multipart/form-data"):
            return _multipart(content_type, body)
        most = limits.FORM_FIELDS
        return Form(
            parse_qsl(decode(body), keep_blank_values=True, errors="strict", max_num_fields=most)
        )
    except (NotText, UnicodeDecodeError):
        raise InvalidRequest("A field of this form is not text in UTF-8.") from None
    except ValueError:
        raise _too_many_fields() from None


def _multipart(content_type: str, body: bytes) -> Form:
    fields, uploads = [], []
    for part, content in _parts(content_type, body):
        if part.filename is None:
            fields.append((part.name or "", decode(content)))
        elif part.filename:
            upload = Upload(part.filename, part.content_type or "text/plain", content)
            uploads.append((part.name or "", upload))
    return Form(fields, uploads)


def _parts(content_type: str, body: bytes) -> list[tuple[MultipartSegment, bytes]]:
    """Avoids the `email` package, which a few crafted kilobytes can keep busy for minutes."""
    boundary = parse_options_header(content_type)[1].get("boundary", "")
    parts: list[tuple[MultipartSegment, list[bytes]]] = []
    try:
        with PushMultipartParser(boundary, len(body), _PART_HEADER_BYTES) as parser:
            for event in parser.parse(body):
                if isinstance(event, MultipartSegment):
                    parts.append((event, []))
                elif event:
                    parts[-1][1].append(event)
                if len(parts) > limits.FORM_FIELDS:
                    raise _too_many_fields()
    except MultipartError as fault:
        raise InvalidRequest(f"This form cannot be read: {fault}. Send it again.") from None
    return [(part, b"".join(pieces)) for part, pieces in parts]


def _too_many_fields() -> TooLarge:
    return TooLarge(f"A form may have {limits.FORM_FIELDS:,} fields.")


def upload_text(upload: Upload, control: str = "file") -> str:
    try:
        return reader.text_of(upload.content, label=label_of(upload.content))
    except InvalidRequest as fault:
        raise InvalidRequest(f"{control}: {quoted(upload.name)}, {fault.detail}") from None
