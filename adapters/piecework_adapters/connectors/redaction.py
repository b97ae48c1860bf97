"""Redaction of a seller's credential and endpoint from an agent's results and errors."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from yarl import URL

from piecework_schemas import limits, wire

_HIDDEN = "[hidden]"
#: A shorter text occurs by chance, so it is hidden only where it stands by itself.
_CREDENTIAL_CHARS = 6
#: A text of this length may be a token, and is unlikely to be an ordinary word.
_TOKEN_CHARS = 16


class CredentialRedactor:
    def __init__(self, credential: str | None, url: str | None) -> None:
        self._forms = _longest_first(_forms_of(credential) if credential else ())
        self._short = {each for each in _secrets_in(credential) if len(each) < _CREDENTIAL_CHARS}
        self._url = url

    def add(self, token: str) -> None:
        """Hides an access token too, from now on."""
        if token not in self._forms:
            self._forms = _longest_first((*self._forms, *_forms_of(token)))

    def redact(self, value: Any) -> Any:
        """A JSON value without the credential."""
        value = _without(self._forms, value)
        return _without_exact(self._short, value) if self._short else value

    def redact_description(self, document: Any) -> Any:
        """Redacts only long secrets.

        A password may be an ordinary word, which also names a tool or a field.
        """
        return _without([form for form in self._forms if len(form) >= _TOKEN_CHARS], document)

    def redact_bytes(self, content: bytes) -> bytes:
        for form in self._forms:
            content = content.replace(form.encode(), _HIDDEN.encode())
        return content

    def redact_error(self, text: str) -> str:
        """Redacts the endpoint too.

        A result may link to its agent's site, but an error need not.
        """
        text = str(_hidden(self._forms, text))
        for secret in self._short:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _HIDDEN, text)
        if not self._url or not (url := URL(self._url)).host:
            return text
        host = rf"(?<![\w.-])\[?{re.escape(url.host)}(?![\w-])\]?"
        text = re.sub(rf"(?i)(?:https?://)?{host}(?::\d+)?(?:[/?][^\s\"'<>]*)?", _HIDDEN, text)
        for part in _longest_first((*url.parts, *url.query.values(), url.password or "")):
            text = text.replace(part, _HIDDEN) if len(part) >= _TOKEN_CHARS else text
        return text


class StreamRedactor:
    """Redacts pieces and progress lines, between which a secret may be split."""

    def __init__(self, secrets: CredentialRedactor) -> None:
        self._secrets = secrets
        self._held = ""
        self._line_end = ""
        #: A short secret is known only by what surrounds it, so such an agent's text comes whole.
        self._holds_all = bool(secrets._short)

    @property
    def _forms(self) -> list[str]:
        return self._secrets._forms

    @property
    def _longest(self) -> int:
        return len(self._forms[0]) if self._forms else 0

    def piece(self, text: str) -> str:
        """What can be shown now. An end that may be the start of a secret waits for the next."""
        if self._holds_all:
            return ""
        text = self._held + text
        cut = self._start_of_partial(text)
        if (before := self._start_of_whole_across(text, cut)) < cut:
            self._holds_all = self._start_of_whole_across(text, before) < before
        self._held = text[before:]
        return "" if self._holds_all else str(_hidden(self._forms, text[:before]))

    def line(self, message: str) -> str:
        """A line cannot wait, so the start of a secret is cut off, and what follows is dropped."""
        carried = len(self._line_end)
        text = self._line_end + message[: limits.MESSAGE_CHARS + limits.URL_CHARS + self._longest]
        cut = self._start_of_partial(text)
        self._line_end = text[cut:]
        if cut < carried or self._start_of_whole_across(text, carried) < carried:
            return ""
        end = cut if len(self._line_end) >= _CREDENTIAL_CHARS else len(text)
        end = end if self._start_of_whole_across(text, end) == end else len(text)
        return self._secrets.redact_error(text[carried:end])

    def _start_of_partial(self, text: str) -> int:
        first_chars = {form[0] for form in self._forms}
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in first_chars:
                end = text[start:]
                if any(len(end) < len(form) and form.startswith(end) for form in self._forms):
                    return start
        return len(text)

    def _start_of_whole_across(self, text: str, cut: int) -> int:
        """Where the first secret begins that a cut there would split. Otherwise `cut`."""
        found = (
            text.find(form, max(0, cut - len(form) + 1), cut + len(form) - 1)
            for form in self._forms
        )
        return min((start for start in found if start >= 0), default=cut)


def _without(forms: list[str], value: Any) -> Any:
    """Searches the encoded JSON first: that is much quicker, and usually finds nothing."""
    written = wire.encode(value) if forms else b""
    found = [form for form in forms if wire.encode(form)[1:-1] in written]
    return _hidden(found, value) if found else value


def _hidden(forms: list[str], value: Any) -> Any:
    match value:
        case str():
            for form in forms:
                value = value.replace(form, _HIDDEN)
        case dict():
            return {_hidden(forms, key): _hidden(forms, each) for key, each in value.items()}
        case list() | tuple():
            return [_hidden(forms, each) for each in value]
    return value


def _without_exact(secrets: set[str], value: Any) -> Any:
    """Hides a secret that is a whole string, or the value of a query parameter in one."""
    match value:
        case str() if value in secrets:
            return _HIDDEN
        case str():
            for secret in secrets:
                parameter = rf"([?&][\w.-]{{1,64}}=){re.escape(quote_plus(secret))}(?![\w%+-])"
                value = re.sub(parameter, rf"\1{_HIDDEN}", value)
        case dict():
            return {key: _without_exact(secrets, each) for key, each in value.items()}
        case list() | tuple():
            return [_without_exact(secrets, each) for each in value]
    return value


def _secrets_in(credential: str | None) -> set[str]:
    """The credential, and the secret half of `user:password` or `Scheme token`."""
    if not credential:
        return set()
    password, token = credential.partition(":")[2], credential.rpartition(" ")[2]
    return {credential, credential.rstrip(":"), password, token} - {""}


def _forms_of(credential: str) -> Iterable[str]:
    """The encodings in which a header, a query or JSON may echo the credential."""
    for secret in _secrets_in(credential):
        if len(secret) < _CREDENTIAL_CHARS:
            yield from (f"Bearer {secret}", f"Basic {b64encode(secret.encode()).decode()}")
        else:
            yield from (secret, quote(secret), quote(secret, safe=""), quote_plus(secret))
            yield from (json.dumps(secret)[1:-1], b64encode(secret.encode()).decode().rstrip("="))
            yield URL.build(query={"": secret}).raw_query_string[1:]


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts), key=len, reverse=True)
