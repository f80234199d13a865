from tfspk.base.errors import UserError


def test_the_remedy_follows_a_space_or_begins_its_own_line():
    assert str(UserError("It is empty.", "Fill it.")) == "It is empty. Fill it."
    assert str(UserError("Empty:\n  a.wav\n", "Fill it.")) == "Empty:\n  a.wav\nFill it."
    assert str(UserError("It is empty.")) == "It is empty."
