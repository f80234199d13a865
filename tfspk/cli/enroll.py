"""Add speakers to a gallery, or list or remove them.

examples:
  tfspk-enroll models/lstm Ada ada-1.wav ada-2.wav --gallery people.db
  tfspk-enroll models/lstm --data people/ --gallery people.db
  tfspk-enroll --gallery people.db --list
  tfspk-enroll --gallery people.db --remove Ada
  tfspk-enroll --gallery people.db --remove Ada --clip ada-2.wav
"""

import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from tfspk.base.errors import UserError, counted
from tfspk.base.terminal import on_one_line
from tfspk.cli.command import add_allow_commands_flag, add_json_flag, command
from tfspk.cli.flags import add_model, open_model
from tfspk.embedding.inputs import open_inputs
from tfspk.verification.gallery_file import GalleryFile, checked_name
from tfspk.verification.mix_ups import SuspectClips

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--gallery", type=Path, required=True, metavar="FILE", help="made by the first enrolment"
    )
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--data", metavar="DATA", help="enrol every speaker of this corpus")
    actions.add_argument("--list", action="store_true", help="show who is enrolled")
    actions.add_argument("--remove", metavar="SPEAKER", help="erase a speaker's clips")
    parser.add_argument("--clips", action="store_true", help="also list each speaker's clips")
    parser.add_argument(
        "--clip", metavar="NUMBER|SOURCE", help="with --remove: erase only this one clip"
    )
    parser.add_argument(
        "--force", action="store_true", help="also enrol clips that sound like somebody else"
    )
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
    if flags.clip is not None and flags.remove is None:
        raise UserError("--clip says which clip to erase. Give --remove SPEAKER too.")
    if flags.remove is not None:
        is_number = flags.clip is not None and flags.clip.isdecimal()
        count = file.remove(flags.remove, int(flags.clip) if is_number else flags.clip)
        text = f"Removed {counted(count, 'clip')} of {on_one_line(flags.remove)}."
        print(json.dumps({"removed": count}) if flags.json else text)
    elif flags.list:
        _show(file, None, {}, flags)
    else:
        try:
            _show(file, *_enrol(file, flags), flags)
        except SuspectClips as error:
            if flags.json:
                print(json.dumps({"added": 0, "findings": list(map(asdict, error.findings))}))
            raise


def _enrol(file: GalleryFile, flags: Namespace) -> tuple[set[str], dict[str, object]]:
    """Whose clips were given, and what became of them."""
    model, outcome = open_model(flags), dict[str, object]()
    if flags.data is None:
        names = {checked_name(flags.speaker)}
        added = model.gallery(file.path).enroll(flags.speaker, *flags.files, force=flags.force)
    else:
        corpus = open_inputs(flags.data, model.card, flags.allow_commands)
        corpus.require_speakers(1)
        names = set(map(checked_name, corpus.label_names))
        added = model.gallery(file.path).enroll_corpus(corpus, force=flags.force)
        outcome["findings"] = list(map(asdict, added.findings))
    log.info("Added %s to %s.", counted(added, "clip"), file.path)
    return names, {"added": added, **outcome}


def _show(
    file: GalleryFile, names: set[str] | None, outcome: dict[str, object], flags: Namespace
) -> None:
    """Prints what the gallery holds of these speakers, or of everybody."""
    speakers = {name: held for name, held in file.speakers().items() if not names or name in names}
    clips = {name: file.clips(name) for name in speakers} if flags.clips else {}
    if flags.json:
        summary = {**outcome, "speakers": {name: asdict(held) for name, held in speakers.items()}}
        if flags.clips:
            summary["clips"] = {name: list(map(asdict, own)) for name, own in clips.items()}
        print(json.dumps(summary))
        return
    for name, held in speakers.items():
        speech = "" if held.speech is None else f"\t{held.speech:.1f} s of speech"
        print(f"{on_one_line(name)}\t{counted(held.clips, 'clip')}\t{held.seconds:.1f} s{speech}")
        for clip in clips.get(name, ()):
            print(f"\t{clip.number}\t{clip.seconds:.1f} s\t{on_one_line(clip.source)}")
    if not speakers:
        log.info("Nobody is enrolled in %s.", flags.gallery)


main = command("enroll", __doc__, add_flags, run)
