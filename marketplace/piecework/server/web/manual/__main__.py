"""Writes the generated pages that are committed. Run it in a checkout."""

from piecework.server.web.manual.pages import COMMITTED, FILES, generated

for name in COMMITTED:
    (FILES / "docs" / f"{name}.md").write_text(generated(name), "utf-8")
