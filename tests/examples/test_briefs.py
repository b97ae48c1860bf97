"""The summarizers, and the brief that is made of their work."""

import pytest

from piecework import AgentError
from piecework.examples import brief_maker, lead_clipper, sentence_picker

STORY = """Bees in town
The bees came back to the roof. It rained on Monday. The roof suits bees, and honey sells well.
Parking is free. Honey from roof bees is pale.
Share this story"""


def test_the_picker_keeps_the_telling_sentences_in_their_order():
    digest = sentence_picker.summarize(STORY)
    assert digest.summary == (
        "The bees came back to the roof. The roof suits bees, and honey sells well. "
        "Honey from roof bees is pale."
    )
    assert digest.keywords[:3] == ["bees", "roof", "honey"]


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("no stop at all", "no stop at all"),
        ("1 2 3", "1 2 3"),
        ("Again. Again. Again. Again.", "Again."),
        ("一。二。三。四。", "一。 二。 三。"),
        ("x" * 1_000_000, "x" * 399 + "…"),
    ],
    ids=["no sentence", "no word", "repeats", "Chinese", "one long word"],
)
def test_the_picker_sums_up_any_text(text, summary):
    assert sentence_picker.summarize(text).summary == summary


def test_the_picker_refuses_a_blank_text():
    with pytest.raises(AgentError, match="blank"):
        sentence_picker.summarize(" \n")


def test_the_clipper_gives_the_first_paragraph():
    assert lead_clipper.summarize(STORY).summary == STORY.splitlines()[1]


def test_a_brief_keeps_a_pages_words_as_text():
    brief = brief_maker.lay_out("A <b>\ntitle", "- See [this](x).", ["a_b", "c"], "The Desk")
    assert brief["report_markdown"].split("\n\n") == [
        r"# A \<b\> title",
        "*By The Desk*",
        r"\- See \[this\](x).",
        r"**Keywords:** a\_b, c",
    ]
