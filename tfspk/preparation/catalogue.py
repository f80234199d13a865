"""The corpora that `tfspk-prepare --download` knows. docs/preparing.md credits each checksum."""

import shlex
from dataclasses import dataclass
from pathlib import Path

OPENSLR = "https://www.openslr.org/resources"


@dataclass(frozen=True)
class Archive:
    path: str  # Below the mirror's address.
    checksum: str  # As "algorithm:digest".
    folder: str  # The folder inside it that holds the data.


@dataclass(frozen=True)
class Download:
    archives: tuple[Archive, ...]
    uses: tuple[tuple[str, str], ...]  # A flag of tfspk-train, and the folder to give it.

    def flags(self, folder: Path) -> str:
        """What to add to a `tfspk-train` command once the data is in `folder`."""
        return " ".join(flag + shlex.quote(str(folder / part)) for flag, part in self.uses)


DOWNLOADS = {
    "mini-librispeech": Download(
        archives=(
            Archive(
                "31/train-clean-5.tar.gz",
                "md5:5df7d4e78065366204ca6845bb08f490",
                "LibriSpeech/train-clean-5",
            ),
            Archive(
                "31/dev-clean-2.tar.gz",
                "md5:6d7ab67ac6a1d2c993d050e16d61080d",
                "LibriSpeech/dev-clean-2",
            ),
        ),
        uses=(("--data ", "LibriSpeech/train-clean-5"), ("--valid ", "LibriSpeech/dev-clean-2")),
    ),
    "librispeech-clean-100": Download(
        archives=(
            Archive(
                "12/train-clean-100.tar.gz",
                "sha256:d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
                "LibriSpeech/train-clean-100",
            ),
        ),
        uses=(("--data ", "LibriSpeech/train-clean-100"),),
    ),
    "musan": Download(
        archives=(Archive("17/musan.tar.gz", "md5:0c472d4fc0c5141eca47ad1ffeb2a7df", "musan"),),
        uses=(
            ("--set augment.noise=", "musan/noise"),
            ("--set augment.music=", "musan/music"),
            ("--set augment.babble=", "musan/speech"),
        ),
    ),
    "rirs": Download(
        archives=(
            Archive("28/rirs_noises.zip", "md5:e6f48e257286e05de56413b4779d8ffb", "RIRS_NOISES"),
        ),
        uses=(("--set augment.rooms=", "RIRS_NOISES/simulated_rirs"),),
    ),
}
