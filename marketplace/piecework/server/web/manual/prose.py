"""Turns help texts and docstrings, which are plain text with backticks, into Markdown."""

import re

_CODE_OR_MARKUP = re.compile(r"(`[^`]+`)|[*\\]|<(?=\w)|(?<!\w)_")


def as_prose(text: str) -> str:
    """One line, in which only the backticks are markup."""
    return _CODE_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(text.split()))
