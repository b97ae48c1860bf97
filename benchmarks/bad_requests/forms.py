"""Every form that the web app shows, posted with one odd field, and its pages at odd addresses."""

import re
from collections import deque
from random import Random
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import httpx
from selectolax.lexbor import LexborHTMLParser, LexborNode

from benchmarks.bad_requests import oddities
from benchmarks.bad_requests.findings import Findings
from benchmarks.bad_requests.mock import confined
from benchmarks.bad_requests.stock import Stock

_NAMES = re.compile(r"[a-z]+_[0-9a-f]{32}|\d+|(?<=/dictionary/).+|(?<=/reference/).+|(?<==)[^&]*")
#: Each may end the visitor's session, which came from one of the account's keys.
_LEAVING = re.compile(r"/sign-out|/account/password|/keys/.+/revoke")
#: By a word in a control's name. Any other is given "1".
_GUESSES = {
    "password": "a-long-password",
    "email": "a@b.test",
    "schema": "{}",
    "name": "fresh",
    "amount": "10",
}


class Form(NamedTuple):
    method: str
    action: str
    fields: dict[str, str]


class Visitor:
    def __init__(
        self, http: httpx.Client, stock: Stock, random: Random, findings: Findings
    ) -> None:
        self._http, self._stock, self._random, self._findings = http, stock, random, findings

    def sign_in(self, party: str) -> None:
        if party != "stranger":
            link = urlsplit(self._stock.post(party, "/v1/sign-in-links", {})["url"]).path
            form = next(each for each in self._read(link)[1] if each.action == link)
            self._send(form)

    def explore(self, most_pages: int) -> list[Form]:
        """One form of each kind. A page counts as a form, whose fields are its query."""
        found: dict[tuple[str, str], Form] = {}
        pending, seen = deque(["/"]), {"/"}
        while pending and most_pages:
            links, forms = self._read(pending.popleft())
            found |= {(form.method, _kind(form.action)): form for form in forms}
            fresh = {_kind(link): link for link in links if _kind(link) not in seen}
            seen.update(fresh)
            pending.extend(fresh.values())
            most_pages -= 1
        return [form for form in found.values() if not _LEAVING.fullmatch(form.action)]

    def send_spoilt(self, form: Form) -> None:
        random, text = self._random, self._random.choice(oddities.TEXTS)
        way, names = random.random(), [name for name in form.fields if name != "_token"]
        if way < 0.15 or not names:
            steps = form.action.split("/")
            steps[random.randrange(1, len(steps))] = quote(text, safe="", errors="surrogatepass")
            self._send(form, "/" + "/".join(steps).lstrip("/"))
        elif way < 0.25:
            self._send(form._replace(fields=form.fields | {random.choice(names): ""}))
        elif way < 0.3 and form.method == "POST":
            odd = {"content-type": oddities.sendable(random.choice(oddities.MEDIA_TYPES))}
            self._send(form, content=random.choice(oddities.BODIES), headers=odd)
        else:
            self._send(form._replace(fields=form.fields | {random.choice(names): text}))

    def _read(self, address: str) -> tuple[list[str], list[Form]]:
        path, query = urlsplit(address)[2:4]
        page = Form("GET", path, dict(httpx.QueryParams(query)))
        if not (answer := self._send(page)):
            return [], []
        html = LexborHTMLParser(answer.text)
        links = [
            answer.headers.get("location"),
            *(a.attributes["href"] for a in html.css("[href]")),
        ]
        forms = [page._replace(fields={"cursor": ""} | page.fields)]
        forms += [self._form(each, path) for each in html.css("form")]
        return [link for link in links if link and re.match("/(?!/|static)", link)], forms

    def _form(self, form: LexborNode, page: str) -> Form:
        fields = {
            name: _value(name, control, self._stock.mock)
            for control in form.css("[name]")
            if (name := control.attributes["name"]) and control.attributes.get("type") != "file"
        }
        if "kind" in fields:
            fields["kind"] = "openapi"  # What the mock describes.
        method = (form.attributes.get("method") or "get").upper()
        return Form(method, urlsplit(form.attributes.get("action") or page).path, fields)

    def _send(self, form: Form, action: str = "", **odd: Any) -> httpx.Response | None:
        fields = confined(form.fields, self._stock.mock)
        if "url" in fields and not fields["url"]:
            fields["url"] = self._stock.mock
        encoded, address = urlencode(fields, errors="surrogatepass"), action or form.action
        if form.method == "GET":
            request = self._http.build_request("GET", address + (encoded and f"?{encoded}"))
        else:
            usual = {"content-type": "application/x-www-form-urlencoded"}
            options: dict[str, Any] = {"content": encoded, "headers": usual} | odd
            request = self._http.build_request("POST", address, **options)
        return self._findings.send(f"{form.method} {_kind(form.action)}", self._http, request)


def _value(name: str, control: LexborNode, mock: str) -> str:
    chosen = control.css_first("option[selected]") or control.css_first("option") or control
    given = control.text() if control.tag == "textarea" else chosen.attributes.get("value")
    if given or name.endswith("url"):
        return given or mock
    guesses = (guess for word, guess in _GUESSES.items() if word in name)
    return next(guesses, "1") if "required" in control.attributes else ""


def _kind(address: str) -> str:
    return _NAMES.sub("*", re.sub("(?<=^/sign-in/).+|#.*", "", address))
