"""Statements as CSV and as PDF, and the commands that read the books."""

import io
import re

from pypdf import PdfReader

from piecework.server.billing.statements import queries
from piecework_schemas import limits
from tests.cli.terminal import data, run, says
from tests.harness.statements import Shop, csv_rows

AS_CELLS = {
    '=HYPERLINK("http://example.com")': '\'=HYPERLINK("http://example.com")',
    " +1": "' +1",
    "-2+3": "'-2+3",
    "@SUM(A1)": "'@SUM(A1)",
    "＝1+1": "'＝1+1",
    "0012": "'0012",
    "March 1": "'March 1",
    "true": "'true",
    "a;=1+1": "a;'=1+1",
    'Zoë, "東京"': 'Zoë, "東京"',
}


async def grant(shop, reasons):
    for reason in reasons:
        await shop.operator.send("/v1/accounts/alice/credits", {"amount": "1", "reason": reason})


async def test_the_csv_has_every_line_and_its_cells_stay_text(deployment, monkeypatch):
    monkeypatch.setattr(queries, "_LINES_AT_ONCE", 3)
    shop = await Shop.open(deployment, "2027-07-10T00:00Z", "Asia/Tokyo")
    await grant(shop, AS_CELLS)
    key = await shop.customer.new_key(name="=1+1")
    task = await shop.buy("2027-07-10T20:00Z", key)

    *credits, cut, fee = await csv_rows(shop.customer, "current")

    assert sorted(row["note"] for row in credits) == sorted([*AS_CELLS.values(), "For a test"])
    assert fee == {
        "posted_at": "2027-07-10T20:00:00.000000Z",
        "day": "2027-07-11",
        "kind": "fee",
        "reference": cut["reference"],
        "amount": "-0.085000",
        "balance": "19.900000",
        "currency": "USD",
        "late": "no",
        "task_id": task,
        "agent": "acme/agent",
        "capability": "text.count_words",
        "key_id": key.key_id,
        "key": "'=1+1",
        "note": "",
        "metadata": "",
        "plan": "",
    }


async def test_the_pdf_keeps_text_as_text_and_does_not_change(deployment, monkeypatch):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    plain = [
        '<img src="x"/> &amp; <b>',
        "Zoë) Tj (\\",
        "Привет",
        "Ελλάδα",
        "東京の請求書",
        "청구서",
    ]
    await grant(shop, [*plain, "مرحبا بكم 12", "नमस्ते", "\U0010fffd\u202e", "W" * 500, "\xa0"])
    await shop.buy(party=await shop.customer.new_key(name="<font size=900>"))
    await shop.close("2027-08-01T00:00Z")

    async def download():
        response = await shop.customer.get("/v1/statements/wallet/2027-07/pdf")
        assert response.headers["content-disposition"].endswith('"alice-wallet-2027-07.pdf"')
        pages = PdfReader(io.BytesIO(response.content)).pages
        return response.content, "\n".join(page.extract_text() for page in pages)

    content, text = await download()
    for words in (*plain, "<font size=900>", "[U+10FFFD][U+202E]", "20.900000", "number 1"):
        assert words.replace(" ", "") in text.replace(" ", "")
    await shop.buy("2027-07-31T00:00Z")
    assert (await download())[0] == content
    monkeypatch.setattr(limits, "PDF_LINES", 2)
    assert "The first 2 of 14." in (await download())[1]


async def test_the_commands_read_and_save_the_books(deployment, tmp_path):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    customer, task = shop.customer, await shop.buy()
    assert "No month has closed" in await says(customer, "statements list")
    assert "2027-07, draft" in await says(customer, "statements show")
    shop.clock.set("2027-08-01T00:00Z")
    assert await says(shop.operator, "statements close") == "Statements closed: 2\n"

    for party, line, pattern in [
        (customer, "statements list", "2027-07 +wallet +1 +3 +0.000000 +9.900000"),
        (shop.seller, "statements show 2027-07 --book earnings", "Closing balance +1 +0.085000"),
        (customer, "statements entries --month 2027-07", f"fee +step_.* -0.085000 +{task}"),
        (customer, "usage --month 2027-07", "2027-07-10 +1 +0 +0.100000"),
        (customer, "usage", "No steps"),
        (customer, "usage --by key --daily --from 2027-07-01", "2027-07-10 first key +1 "),
        (
            shop.operator,
            "usage --account acme --book earnings --by agent --to 2027-07-10",
            "acme/agent",
        ),
        (customer, f"tasks receipt {task}", "-0.015000 +cut step_"),
        (shop.operator, "revenue --month 2027-07", "Revenue +0.015000"),
    ]:
        assert re.search(pattern, await says(party, line)), line
    assert (await data(customer, f"tasks receipt {task}"))["net"] == "0.100000"

    for name in ("july.csv", "july.pdf"):
        await says(customer, f"statements download 2027-07 {tmp_path / name}")
    printed = await run(customer, "statements download 2027-07 -")
    assert printed.stdout_bytes == (tmp_path / "july.csv").read_bytes()
    assert (tmp_path / "july.pdf").read_bytes().startswith(b"%PDF")
    again = f"statements download 2027-07 {tmp_path}/july.csv"
    assert "File exists" in await says(customer, again, exits=1)
    await says(customer, f"statements download 2020-01 {tmp_path}/none.csv", exits=1)
    assert not (tmp_path / "none.csv").exists()
    assert ".csv or .pdf" in await says(customer, "statements download 2027-07 x.xls", exits=2)
