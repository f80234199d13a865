"""Self-contained HTML pages. They fetch nothing, and the user's text in them is escaped."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfspk.base.files import write_text
from tfspk.base.terminal import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin: 2rem 0 0 }
p, figcaption { color: #555; margin: .4rem 0 }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e5e5e5; text-align: right;
  white-space: nowrap }
th { white-space: normal }
.text { text-align: left; white-space: pre-wrap; overflow-wrap: anywhere; min-width: 9rem }
.key, .bar { display: inline-block; height: .7em; margin-right: .5em }
.key { width: 1.2em } .bar { background: #0072b2 }
@media (max-width: 44rem) {
  body { padding: 0 .5rem } table { font-size: .75rem } th { font-size: .65rem }
  th, td { padding: .3rem .15rem; white-space: normal }
  .text { min-width: 4.2rem } .bar { display: none } }
"""


class Markup(str):
    """HTML made here. Any other string is the user's, and is escaped."""


def page(title: str, body: Iterable[Markup], style: str = "", script: str = "") -> str:
    """A whole HTML page, whose security policy lets no script run except `script`."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'" if script else _POLICY
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", title),
        tag("style", Markup(_STYLE + style)),
    ]
    ending = [tag("script", Markup(script))] if script else []
    return "\n".join([*head, tag("h1", title), *body, *ending, "</html>\n"])


def write_page(path: Path, text: str, *, private: bool = False) -> None:
    # A file name that is not valid UTF-8 reaches Python as characters that cannot be written.
    write_text(path, text.encode(errors="backslashreplace").decode(), private=private)


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """An HTML element. `class_` is written as class, and `data_start` as data-start."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(value)}"'
        for key, value in attributes.items()
    )
    opening = f"<{name}{listed}>"
    return Markup(opening if name == "img" else f"{opening}{joined(*children)}</{name}>")


def joined(*parts: str) -> Markup:
    escaped = (part if isinstance(part, Markup) else html.escape(printable(part)) for part in parts)
    return Markup("".join(escaped))


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Markup:
    def line(kind: str, cells: Sequence[str]) -> Markup:
        texts = [tag(kind, cell, class_="text") for cell in cells[:text_columns]]
        return tag("tr", *texts, *(tag(kind, cell) for cell in cells[text_columns:]))

    whole = tag("table", line("th", heading), *(line("td", row) for row in rows))
    return tag("div", whole, class_="table")


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def colour_key(number: int) -> Markup:
    return tag("span", class_="key", style=f"background: {colour(number)}")


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def player(mp3: bytes, preload: str = "none") -> Markup:
    return tag("audio", controls="", preload=preload, src=data_url("audio/mpeg", mp3))
