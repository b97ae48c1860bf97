"""`report.lay_out`: any report's sections, as one HTML file and one PDF."""

from pathlib import Path

import msgspec

from piecework import Agent, AgentError, Context
from piecework.examples.competitor_report.shared_types import Section
from piecework.examples.text import clipped

_MOST_BYTES = 500_000
_MOST_COLUMNS = 8
_MOST_BARS = 50

agent = Agent(
    "typesetter",
    version="1.1.0",
    description="Lays out reports as HTML and PDF.",
    title="Typesetter",
    categories=["documents"],
    readme=Path("../readmes/typesetter.md"),
)


@agent.capability(
    "report.lay_out",
    title="Lay out a PDF report",
    outputs=["report_html_file", "report_pdf_file"],
    price="0.010",
    timeout_seconds=60,
    use_when="You have a report's title and sections, and want files to send or print.",
    not_for="Pictures, or markup in the text. It is shown as it is written.",
    examples=[
        {
            "input": {
                "report_title": "Note-taking apps",
                "report_sections": [
                    {
                        "heading": "Entry prices",
                        "text": "Inkwren is the cheaper of the two.",
                        "bars": [
                            {"label": "Inkwren", "value": 6, "caption": "$6 a month"},
                            {"label": "Mossleaf", "value": 9, "caption": "$9 a month"},
                        ],
                    }
                ],
            }
        }
    ],
)
def lay_out(report_title: str, report_sections: list[Section], context: Context) -> dict[str, str]:
    """Lays out a report with its lists, bar charts and tables, as an HTML file and a PDF."""
    # Jinja and ReportLab are slow to load, so they wait for the first report.
    from piecework.examples.competitor_report.layouts import as_html, as_pdf

    _require_fit(report_sections)
    report = (clipped(report_title), context.now.date(), report_sections)
    html = context.wait(context.upload(as_html(*report), "report.html"))
    pdf = context.wait(context.upload(as_pdf(*report), "report.pdf"))
    return {"report_html_file": html.id, "report_pdf_file": pdf.id}


def _require_fit(sections: list[Section]) -> None:
    if len(msgspec.json.encode(sections)) > _MOST_BYTES:
        raise AgentError("invalid_input", f"A report may have {_MOST_BYTES:,} bytes as JSON.")
    for number, section in enumerate(sections, 1):
        widths = {len(row) for row in section.table}
        if len(widths) > 1 or not all(1 <= width <= _MOST_COLUMNS for width in widths):
            rule = f"a table's rows need the same number of cells, from 1 to {_MOST_COLUMNS}"
            raise AgentError("invalid_input", f"Section {number}: {rule}.")
        if len(section.bars) > _MOST_BARS:
            raise AgentError("invalid_input", f"Section {number}: {_MOST_BARS} bars at most.")
