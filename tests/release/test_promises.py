"""A program that follows a release's manual keeps working, or the changelog says what to do."""

import pytest

from tests.release.surfaces import SURFACES, any_name, in_manual, promised


@pytest.mark.parametrize("name", SURFACES)
def test_what_was_promised_is_still_offered(name):
    assert sorted(promised(name).difference(SURFACES[name](any_name))) == [], (
        "These promises are broken. Fix the code. Or, if users gain by the change, delete the "
        "lines and give the upgrade step in CHANGELOG.md."
    )


@pytest.mark.parametrize("name", SURFACES)
def test_what_the_manual_shows_is_promised(name):
    assert sorted(set(SURFACES[name](in_manual)) - promised(name)) == [], (
        "The manual shows these. To promise them, run: python -m tests.release.surfaces"
    )
