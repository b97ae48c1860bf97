"""Visitors to the web app: one in Chromium, and a quicker one that only reads HTML."""

from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx
from selectolax.lexbor import LexborHTMLParser

PASSWORD = "correct horse battery"


async def link_for(party, **whose):
    """It leads to the party's own server, whatever the public URL is."""
    url = (await party.send("/v1/sign-in-links", whose))["url"]
    return party.market.url + urlsplit(url).path


class Reader:
    """A browser with no scripts. It has the last `answer`, and its `html`."""

    def __init__(self, http):
        self.http = http

    @property
    def text(self):
        return " ".join(self.html.css_first("main").text().split())

    @property
    def path(self):
        return self.answer.url.path

    async def open(self, path, **options):
        return self._keep(await self.http.get(path, **options))

    def fields(self, action):
        """What the form that posts to `action` would send as it stands."""
        form, fields = self.html.css_first(f'form[method="post"][action="{action}"]'), {}
        assert form, f"No form posts to {action}: {self.text}"
        for control in form.css("input[name], textarea[name], select[name]"):
            given = control.attributes
            if "buy-item" in (control.parent.attributes.get("class") or ""):
                fields.setdefault(given["name"], []).append(control.text())
            elif control.tag == "textarea":
                fields[given["name"]] = control.text()
            elif control.tag == "select":
                chosen = control.css_first("option[selected]") or control.css_first("option")
                fields[given["name"]] = chosen.attributes["value"] or ""
            elif given.get("type") not in ("checkbox", "radio", "file"):
                fields[given["name"]] = given.get("value") or ""
            elif "checked" in given:
                fields.setdefault(given["name"], []).append(given["value"])
        return fields

    async def submit(self, action, files=None, **typed):
        sent = self.fields(action) | typed
        return self._keep(await self.http.post(action, data=sent, files=files))

    def _keep(self, answer):
        self.answer, self.html = answer, LexborHTMLParser(answer.text)
        return answer.status_code


@asynccontextmanager
async def reading(market, party=None):
    options = {"follow_redirects": True, "verify": False, "trust_env": False, "timeout": 60}
    headers = {"Accept": "text/html"}
    async with httpx.AsyncClient(base_url=market.url, headers=headers, **options) as http:
        reader = Reader(http)
        if party:
            await reader.open(await link_for(party))
        yield reader


@asynccontextmanager
async def browsing(chromium, market, party=None, **options):
    """A Playwright page. Afterwards no script has failed, and nothing has broken the policy."""
    faults = []

    def hear(message):
        if message.type == "error" and "the server responded with a status" not in message.text:
            faults.append(message.text)

    async with await chromium.new_context(base_url=market.url, **options) as context:
        page = await context.new_page()
        page.on("console", hear)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: _answer(dialog, faults))
        if party:
            await page.goto(await link_for(party))
        yield page
    assert faults == [], faults


async def _answer(dialog, faults):
    """Our forms ask to confirm. An alert is a stranger's script."""
    if dialog.type != "confirm":
        faults.append(f"{dialog.type}: {dialog.message}")
    await dialog.accept()
