"""Writing text that will be opened in a spreadsheet."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_plain_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    risky = cell.lstrip().startswith(_FORMULA_STARTS) or cell.lstrip(" ").startswith(("\t", "\r"))
    return f"'{cell}" if risky else cell
