"""Files of rows, as people save them and as they get them back."""

import csv
import io
import os
import zipfile
from datetime import date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from piecework.server.batches import scratch
from piecework.server.batches.cells import BadCell, CellReader
from tests.harness import capability, manifest, ok
from tests.harness.batches import begin, rows_of, run
from tests.harness.refusals import refusal

pytestmark = pytest.mark.usefixtures("no_automatic_examples")

FIELDS = {
    "code": {"type": "string"},
    "weight": {"type": "number", "minimum": 0},
    "due": {"type": "string", "format": "date"},
}
SHIP = {"capability": "acme.ship"}


@pytest.fixture
async def agent(market, seller):
    endpoint = market.host(lambda call: ok(summary=f"={call['input']['code']}"))
    offered = capability(
        "acme.ship", inputs=["code"], optional_inputs=["weight", "due"], outputs=["summary"]
    )
    fields = [{"name": k, "description": "For a parcel.", "schema": v} for k, v in FIELDS.items()]
    runtime = {"kind": "http", "url": endpoint.url}
    await seller.send("/v1/agents", manifest(offered, fields=fields, runtime=runtime))
    return endpoint


def workbook(rows, change=lambda xml: xml):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Parcels")
    for row in rows:
        sheet.append(row)
    sheet["A3"].number_format = "00000"
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed := io.BytesIO(), "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)))
    return changed.getvalue()


async def test_one_table_reads_the_same_however_it_was_saved(agent, customer):
    german = (
        "sep=;\r\nPakete;;;;\r\n;;;;\r\nCODE;Gewicht;Due ;Note;\r\n"
        '00731;1.234,5;31.01.2030;"a\r\nb";'
        "\r\n;;;;\r\n123456789012345;2,250;;;\r\n"
    )
    tabs = 'Code\tGewicht\tDue\tNote\n00731\t1234.5\t2030-01-31\t"a\nb"\n123456789012345\t2.25\n'
    lines = (
        '{"code": "00731", "Gewicht": 1234.5, "due": "2030-01-31", "Note": "a\\nb"}\n\n'
        '{"input": {"code": 123456789012345, "Gewicht": "2.25"}}\n'
    )
    sheet = [
        ["Parcels"],
        ["Code", "Gewicht", "Due", "Note"],
        [731, "=2469/2", date(2030, 1, 31), "a\nb"],
        [123456789012345, 2.25],
    ]
    calculated = workbook(sheet, lambda xml: xml.replace(b"</f><v></v>", b"</f><v>1234.5</v>"))
    files = [
        (german.encode("utf-8-sig"), [4, 6]),
        (tabs.encode("utf-16"), [2, 3]),
        (lines.encode(), [1, 3]),
        (calculated, [3, 4]),
    ]
    for content, numbers in files:
        batch = await run(customer, content, columns={"gewicht": "weight"}, **SHIP)
        assert [(it["row"], it["input"], it["extra"]) for it in await rows_of(customer, batch)] == [
            (
                numbers[0],
                {"code": "00731", "weight": 1234.5, "due": "2030-01-31"},
                {"Note": "a\nb"},
            ),
            (numbers[1], {"code": "123456789012345", "weight": 2.25}, {}),
        ]
    uncalculated = await begin(customer, workbook(sheet), columns={"Gewicht": "weight"}, **SHIP)
    assert "row 3: Gewicht: its formula has no saved value" in refusal(uncalculated, 422)


async def test_no_row_is_left_out_and_clear_cells_settle_the_others(agent, customer):
    async def column(content, name="code", **options):
        batch = await run(customer, content, **options, **SHIP)
        return [row["input"].get(name) for row in await rows_of(customer, batch)]

    assert await column(b",code\n0,a\n1,Code\n2,b\n") == ["a", "Code", "b"]
    assert await column(b"code\na\ncode, b\nc\n") == ["a", "code, b", "c"]
    assert await column(b"code,x\na,b\nweight,code\n") == ["a", "weight"]
    assert await column(b"Due;today;\nid;code;due\n1;a;\n") == ["a"]
    assert await column(b'{"code": "a"}\n{}\n', input={"code": "b"}) == ["a", None]
    dates = b"code,due\na,1/2/2030\nb,12/31/2030\n"
    assert await column(dates, "due") == ["2030-01-02", "2030-12-31"]
    unicode_text = "code\tweight\na\t1.234\n".encode("utf-16")
    assert "1.234 or 1234" in refusal(await begin(customer, unicode_text, **SHIP), 422)


async def test_every_bad_row_is_named_before_anything_is_spent(agent, customer):
    content = b'code,weight\n"a\nb",1\n\n,2\nc,"1,234"\nd,-1\ne,1,x\n1.23457E+15,1\nf,3\n"g,1\n'

    detail = refusal(await begin(customer, content, max_price="1", **SHIP), 422)

    first, *named = detail.splitlines()
    causes = ("code", "1.234 or 1234", "minimum", "more cells", "lost digits", "closing quote")
    assert first.startswith("6 of 8 rows")
    assert [line.split(":")[0] for line in named] == [f"row {n}" for n in (4, 5, 6, 7, 8, 10)]
    assert [cause for cause, line in zip(causes, named, strict=True) if cause not in line] == []
    assert "(line 6)" in named[1]
    assert (agent.calls, (await customer.read("/v1/batches"))["items"]) == ([], [])

    options = {"decimal": ".", "skip_bad_rows": True, "input": {"due": "2030-01-01"}}
    batch = await run(customer, content, max_price="1", **options, **SHIP)
    rows = await rows_of(customer, batch)
    assert [it["row"] for it in rows if it["status"] == "invalid"] == [4, 6, 7, 8, 10]
    assert (batch["status"], batch["completed"], batch["failed"]) == ("completed", 3, 5)
    assert {"code": "c", "weight": 1234, "due": "2030-01-01"} in [c["input"] for c in agent.calls]


async def test_a_file_that_cannot_be_read_is_refused_with_the_cause(agent, customer):
    bomb = workbook([["code"], ["a"]], lambda xml: xml + b" " * 5_000_000)
    for content, status, cause in (
        (bomb, 413, "unpacks to more than"),
        (workbook([["code"], ["a"]])[:2000], 422, "damaged"),
        ("code\nMüller\n".encode("cp1252"), 422, "line 2: this is not text in UTF-8"),
        (b"name,kg\na,1\n", 422, "--column COLUMN=FIELD"),
        (b"code,weight\na,1\nTotal,1\n", 422, "row 3: it looks like a row of totals"),
        (b"code,Code\na,b\n", 422, 'all give "code"'),
    ):
        assert cause in refusal(await begin(customer, content, **SHIP), status)


async def test_exported_cells_stay_text(agent, customer):
    rows = [{"code": "007", "weight": 1.5, "status": "@x", "id": 10**17}]
    batch = await run(customer, rows, max_price="1", **SHIP)
    path = f"/v1/batches/{batch['id']}/results"

    text = (await customer.get(f"{path}?format=csv")).content.decode("utf-8-sig")
    book = openpyxl.load_workbook(io.BytesIO((await customer.get(f"{path}?format=xlsx")).content))

    header, row = csv.reader(io.StringIO(text))
    assert header[:7] == ["row", "code", "weight", "status", "id", "summary", "batch.status"]
    assert row[:9] == [
        "1",
        "'007",
        "1.5",
        "'@x",
        f"'{10**17}",
        "'=007",
        "completed",
        "",
        "0.100000",
    ]
    cells = list(book.active)[1][:9]
    expected = [1, "007", 1.5, "@x", str(10**17), "=007", "completed", None, 0.1]
    assert [cell.value for cell in cells] == expected
    assert "f" not in {cell.data_type for cell in cells}
    assert "format" in refusal(await customer.get(f"{path}?format=pdf"), 400)


@pytest.mark.parametrize(
    ("schema", "cell", "value"),
    [
        ({"type": "number"}, " −1 234,5 ", -1234.5),
        ({"type": "number"}, "0,234", 0.234),
        ({"type": "number"}, "1.234", "could be 1.234 or 1234"),
        ({"type": "number"}, "5%", "is not a number"),
        ({"type": "integer"}, "1,234,567", 1234567),
        ({"type": "integer"}, "12345678901234567890", 12345678901234567890),
        ({"type": "integer"}, "3.0", 3),
        ({"type": "boolean"}, "WAHR", True),
        ({"type": "array"}, '["a"]', ["a"]),
        ({"enum": ["short", "long"]}, "Long ", "long"),
        ({"type": "string"}, 0.1 + 0.2, "0.3"),
        ({"type": "string"}, 1.2345678901234568e18, "has lost digits"),
        (FIELDS["due"], "12/31/2030", "2030-12-31"),
        (FIELDS["due"], "01/02/2030", "more than one date"),
        ({"format": "date-time"}, datetime(2030, 7, 1, 9), "2030-07-01T09:00:00+02:00"),  # noqa: DTZ001
    ],
)
def test_a_cell_is_read_as_its_fields_type_or_not_at_all(schema, cell, value):
    try:
        read = CellReader(schema, ZoneInfo("Europe/Paris")).read(cell)
    except BadCell as fault:
        read = value if isinstance(value, str) and value in str(fault) else fault
    assert (read, type(read)) == (value, type(value))


async def test_only_a_folder_that_no_reading_still_uses_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("piecework-batch-old", "piecework-batch-new", "other-old"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "source").touch()
        if name.endswith("old"):
            os.utime(tmp_path / name, (0, 0))

    await scratch.remove_abandoned()

    assert {each.name for each in tmp_path.iterdir()} == {"piecework-batch-new", "other-old"}
