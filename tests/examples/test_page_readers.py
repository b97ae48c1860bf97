"""Both page readers, on ordinary pages and on awkward ones."""

import pytest

from piecework import AgentError
from piecework.examples import careful_reader, quick_reader, sample_page


@pytest.fixture(params=[quick_reader, careful_reader], ids=["quick", "careful"])
def extract(request):
    return request.param.extract


def test_the_sample_gives_its_title_author_and_article(extract):
    page = extract(sample_page())
    assert page.page_title == "Tide mill grinds again after ninety years"
    assert page.page_author == "Harbour Desk"
    assert "drives the wheel for about three hours, twice a day." in page.page_text
    assert not any(word in page.page_text for word in ("Subscribe", "Most read", "pageViews"))


def test_only_the_careful_reader_drops_adverts_and_comments():
    for clutter in ("oilskins", "Comment:"):
        assert clutter in quick_reader.extract(sample_page()).page_text
        assert clutter not in careful_reader.extract(sample_page()).page_text


@pytest.mark.parametrize(
    ("html", "title", "text"),
    [
        ("<title> A &amp;\n B </title>", "A & B", "A & B"),
        ("<h1>Heading</h1><p>Body</p>", "Heading", "Body"),
        ("just words", "just words", "just words"),
        ("<svg><title>icon</title></svg><p>Body</p>", "Body", "Body"),
        ("<title>T</title><frameset><noframes><p>No frames</p></noframes>", "T", "No frames"),
        ("<title>T</title><frameset><frame src=a.html></frameset>", "T", "T"),
        ("<title>T</title><nav><a href=a>Only a menu</a></nav>", "T", "Only a menu"),
        ("<img src=a.png alt='A heron'>", "A heron", "A heron"),
        ("<title>题目</title><p>正文</p>", "题目", "正文"),
        ("<?xml version='1.0' encoding='latin-1'?><title>é</title><p>ü</p>", "é", "ü"),
    ],
)
def test_a_bare_page_falls_back_on_what_it_has(extract, html, title, text):
    page = extract(html)
    assert page.page_title == title
    assert text in page.page_text


@pytest.mark.parametrize("html", ["<html></html>", "<script>draw()</script>", "<p>&nbsp;</p>"])
def test_a_page_with_nothing_to_read_is_invalid_input(extract, html):
    with pytest.raises(AgentError) as raised:
        extract(html)
    assert raised.value.code == "invalid_input"


@pytest.mark.parametrize(
    "piece", ["<div>word ", "<ul><li>word ", "<option>word ", "<dd><li>word ", "<i/>word "]
)
def test_a_page_too_tangled_for_a_tree_is_still_read(extract, piece):
    page = extract("<title>Deep</title><script>draw()</script>" + piece * 20_000)
    assert page.page_title == "Deep"
    assert page.page_text.split() == ["word"] * 20_000


@pytest.mark.parametrize("links", [500, 6_000], ids=["little is kept", "too many tags"])
def test_a_table_of_contents_is_read_whole(links):
    items = "".join(f'<li><a href="{n}.html">Chapter {n}</a></li>' for n in range(links))
    preface = "<p>These are the chapters of the book, in the order of their writing.</p>" * 4
    html = f"<title>Contents</title><article>{preface}<div><ul>{items}</ul></div></article>"
    assert careful_reader.extract(html) == quick_reader.extract(html)
