"""A program written against a release keeps working in every later one."""

import pytest

from tests.release.surfaces import SURFACES, promised


@pytest.mark.parametrize("name", SURFACES)
def test_the_surface_is_all_that_was_promised_and_no_more(name):
    offered, pinned = set(SURFACES[name]()), promised(name)

    assert sorted(pinned - offered) == [], "These promises are broken. Mend the code, not the file."
    assert sorted(offered - pinned) == [], (
        "These would be promised for ever. If that is meant, run: python -m tests.release.surfaces"
    )
