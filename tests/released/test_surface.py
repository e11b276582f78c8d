"""A program written against a release keeps working: nothing released may go, and anything may be added."""

import pytest

from tests.released import surface


@pytest.mark.heavy
@pytest.mark.parametrize("part", surface.PARTS)
def test_all_that_was_released_is_still_there(part):
    assert surface.breaks(surface.released(part), surface.present(part)) == []


def test_a_removal_or_a_new_demand_is_a_break_and_an_addition_is_not():
    before = {"f", "f takes a", "f requires a"}
    assert surface.breaks(before, before | {"f takes b", "g", "g requires a"}) == []
    assert surface.breaks(before, {"f", "f takes a"}) == []
    assert surface.breaks(before, {"f"}) == ["f takes a"]
    assert surface.breaks(before, before | {"f takes b", "f requires b"}) == ["f requires b"]


def test_only_what_the_manual_shows_is_pinned():
    assert [fact for fact in surface.released("json") if not surface.is_shown("json", fact)] == []
    assert not surface.is_shown("json", "lineage orders: .drops[].fragment_file")
