import pytest

from tfspk.base.spreadsheets import as_plain_text


@pytest.mark.parametrize("cell", ["=1+1", "+a", "-a", "@a", "  =a", "\n=a", "\ta", "\ra"])
def test_a_possible_formula_gets_an_apostrophe(cell):
    assert as_plain_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["", "a=b", " a", "1-2"])
def test_other_text_is_unchanged(cell):
    assert as_plain_text(cell) == cell
