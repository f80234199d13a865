"""Add speakers to a gallery, or list or remove them.

examples:
  tfspk-enroll models/lstm Ada ada-1.wav ada-2.wav --gallery people.db
  tfspk-enroll models/lstm --data people/ --gallery people.db
  tfspk-enroll --gallery people.db --list
  tfspk-enroll --gallery people.db --remove Ada
"""

import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.cli.command import add_allow_commands_flag, add_json_flag, command
from tfspk.cli.flags import add_model, open_model
from tfspk.runtime.gallery_file import GalleryFile, checked_name
from tfspk.runtime.inputs import open_clips, open_inputs

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--gallery", type=Path, required=True, metavar="FILE", help="made by the first enrolment"
    )
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--data", metavar="DATA", help="enrol every speaker of this corpus")
    actions.add_argument("--list", action="store_true", help="show who is enrolled")
    actions.add_argument("--remove", metavar="SPEAKER", help="erase a speaker's clips")
    add_model(parser, optional=True)
    parser.add_argument("speaker", nargs="?", metavar="SPEAKER", help="a new or a known name")
    parser.add_argument("files", nargs="*", metavar="FILE", help="their recordings")
    add_allow_commands_flag(parser)
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    file, manages = GalleryFile(flags.gallery), flags.list or flags.remove is not None
    stands_alone = manages or flags.data is not None
    if (flags.speaker is not None if stands_alone else not flags.files) or not (
        manages or flags.model
    ):
        raise UserError(
            "Give one of: MODEL SPEAKER FILE..., MODEL --data DATA, --list, or --remove SPEAKER."
        )
    if flags.remove is not None:
        count = file.remove(flags.remove)
        result, text = {"removed": count}, f"Removed {flags.remove}, with {count:,} clip(s)."
        print(json.dumps(result) if flags.json else text)
        return
    added, names = ({}, None) if flags.list else _enrol(file, flags)
    speakers = {name: each for name, each in file.speakers().items() if not names or name in names}
    if flags.json:
        print(
            json.dumps({**added, "speakers": {name: asdict(speakers[name]) for name in speakers}})
        )
        return
    for name, each in speakers.items():
        speech = "" if each.speech is None else f"\t{each.speech:.1f} s of speech"
        print(f"{name}\t{each.clips:,} clip(s)\t{each.seconds:.1f} s{speech}")
    if not speakers:
        log.info("Nobody is enrolled in %s.", flags.gallery)


def _enrol(file: GalleryFile, flags: Namespace) -> tuple[dict[str, int], set[str]]:
    """The count of new clips, and whose they are."""
    model = open_model(flags)
    if flags.data is None:
        names = {checked_name(flags.speaker)}
        clips = [open_clips([path], None, model.card) for path in flags.files]
        added = model.gallery(file.path).enroll(flags.speaker, *clips)
    else:
        corpus = open_inputs(flags.data, model.card, flags.allow_commands)
        corpus.require_speakers(1)
        names = set(map(checked_name, corpus.label_names))
        added = model.gallery(file.path).enroll_corpus(corpus)
    log.info("Added %s new clip(s) to %s.", f"{added:,}", file.path)
    return {"added": added}, names


main = command("enroll", __doc__, add_flags, run)
