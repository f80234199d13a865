"""A diarization as one HTML page: a player, a lane for each speaker, and the talking times."""

from collections import Counter
from html.parser import HTMLParser

from tfspk.base.markup import Markup, colour, colour_key, joined, page, player, table, tag
from tfspk.base.terminal import clock, printable
from tfspk.diarization.formats.subtitles import cues_of
from tfspk.diarization.turns import Diarization, Turn

_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600)
_STYLE = """
.top { position: sticky; top: 0; background: #fff; padding: .5rem 0; z-index: 1 }
audio { width: 100% }
.lanes { display: grid; grid-template-columns: fit-content(25%) 1fr; gap: .25rem .75rem;
  max-height: 45vh; overflow: hidden auto }
.name { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.lane { position: relative; height: 1.5rem; background: #f2f2f2; cursor: pointer }
.lane span { position: absolute; height: 100%; min-width: 1px }
.lane::after { content: ""; position: absolute; height: 100%; left: var(--now, 0%);
  border-left: 2px solid #1b1b1b }
.axis { background: none; font-size: .75rem; color: #555 }
.axis span { border-left: 1px solid #bbb; padding-left: .2rem }
.cue { display: block; width: 100%; padding: .2rem .4rem; border: 0; background: none;
  font: inherit; text-align: left; cursor: pointer; overflow-wrap: anywhere }
.cue:hover, .playing { background: #eef5fa }
time { color: #555; margin-right: .8em; font-variant-numeric: tabular-nums }
"""
_SCRIPT = """
const audio = document.querySelector("audio"), lanes = document.querySelector(".lanes");
const cues = [...document.querySelectorAll(".cue")], seconds = +lanes.dataset.seconds;
addEventListener("click", ({ target, clientX }) => {
  const turn = target.closest("[data-start]"), lane = target.closest(".lane");
  if (!turn && !lane) return;
  const box = (turn || lane).getBoundingClientRect();
  audio.currentTime = turn ? +turn.dataset.start : seconds * (clientX - box.left) / box.width;
  audio.play();
});
audio.addEventListener("timeupdate", () => {
  const now = audio.currentTime;
  lanes.style.setProperty("--now", `${Math.min(100, 100 * now / seconds)}%`);
  for (const cue of cues)
    cue.classList.toggle("playing", +cue.dataset.start <= now && now < +cue.dataset.end);
});
"""


def timeline_page(found: Diarization, mp3: bytes) -> str:
    talking, counts = found.talking_seconds, Counter(turn.speaker for turn in found.turns)
    total = sum(talking.values())
    keys = {name: joined(colour_key(number), name) for number, name in enumerate(talking)}
    rows = [
        [keys[name], clock(own), f"{own / total:.0%}", f"{counts[name]:,}"]
        for name, own in talking.items()
        if own
    ]
    cues = [
        tag(
            "button",
            tag("time", clock(int(cue.start))),
            tag("b", keys.get(cue.speaker or "", "")),
            f" {cue.text}",
            class_="cue",
            data_start=str(cue.start),
            data_end=str(cue.end),
        )
        for cue in cues_of(found)
    ]
    overlap = "" if found.detects_overlap else " Overlapping speech was not looked for."
    body = [
        tag("p", f"{len(talking)} speaker(s) in {clock(found.seconds)}.{overlap} Click to listen."),
        tag("div", player(mp3, "metadata"), _lanes(found), class_="top"),
        tag("h2", "Talking time"),
        table(["Speaker", "Time", "Share", "Turns"], rows),
        tag("h2", "Transcript" if found.transcript else "Turns"),
        *cues,
    ]
    return printable(page(found.recording, body, _STYLE, _SCRIPT))


def _lanes(found: Diarization) -> Markup:
    def percent(seconds: float) -> str:
        return f"{100 * seconds / found.seconds:.3f}%"

    cells = []
    for number, name in enumerate(found.speakers):
        bars = [
            tag(
                "span",
                style=f"left: {percent(start)}; width: {percent(end - start)}; "
                f"background: {colour(number)}",
                title=f"{name}, {clock(start)} to {clock(end)}",
                data_start=str(start),
            )
            for start, end, speaker in found.turns
            if speaker == name
        ]
        cells += [tag("div", name, class_="name", title=name), tag("div", *bars, class_="lane")]
    step = next((step for step in _TICK_SECONDS if found.seconds <= 6 * step), _TICK_SECONDS[-1])
    ticks = [
        tag("span", clock(time), style=f"left: {percent(time)}")
        for time in range(0, int(0.9 * found.seconds) + 1, step)
    ]
    cells += [tag("div"), tag("div", *ticks, class_="lane axis")]
    return tag("div", *cells, class_="lanes", data_seconds=str(found.seconds))


class TimelineReader(HTMLParser):
    """Reads a recording's name, turns and seconds back from a page that `timeline_page` made."""

    def read(self, page: str) -> tuple[str, list[Turn], float]:
        self._name, self._speaker, self._seconds, self._turns = "", "", 0.0, list[Turn]()
        self.feed(page)
        if not self._seconds:
            raise ValueError("The page has no lanes.")
        return self._name, self._turns, self._seconds

    def handle_data(self, data: str) -> None:
        if self.lasttag == "title":
            self._name = self._name or data

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {key: value or "" for key, value in attrs}
        if attributes.get("class") == "lanes":
            self._seconds = float(attributes["data-seconds"])
        elif attributes.get("class") == "name":
            self._speaker = attributes["title"]
        elif tag == "span" and "data-start" in attributes:
            start = float(attributes["data-start"])
            percent = float(attributes["style"].split("width:")[1].split("%")[0])
            self._turns.append(Turn(start, start + self._seconds * percent / 100, self._speaker))
