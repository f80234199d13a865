"""Checks a corpus, holds out speakers for validation, and packs it for training.

  tfspk-prepare speech/ prepared/                         16-bit audio in TFRecords
  tfspk-prepare speech/ prepared/ --features              the front end's output instead
  tfspk-prepare a/ b.csv kaldi/ --format kaldi            several sources, as a Kaldi directory
  tfspk-prepare --download mini-librispeech downloads/    fetch a public corpus from OpenSLR

If it is stopped, the same command carries on.
"""

import shlex
from argparse import ArgumentParser, Namespace
from inspect import signature

import tfspk
from tfspk.base.errors import UserError
from tfspk.cli.command import add_allow_commands_flag, add_mixing_flags, add_set_flag, command
from tfspk.preparation.download import DOWNLOADS, OPENSLR, download


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="*",
        metavar="DATA",
        help="a folder of audio, a Kaldi directory, a manifest or a prepared folder; may repeat",
    )
    parser.add_argument("out", metavar="OUT", help="the folder to write: a new or an empty one")
    parser.add_argument(
        "--format", choices=["tfrecord", "kaldi"], default="tfrecord", help="(default: tfrecord)"
    )
    parser.add_argument(
        "--features", action="store_true", help="store the front end's output instead of audio"
    )
    parser.add_argument(
        "--audio",
        action="store_true",
        help="store audio even from a Kaldi directory that also has features",
    )
    parser.add_argument(
        "--params",
        default="xvector",
        metavar="FILE|NAME",
        help="the recipe whose front end sets the sample rate and the features "
        "(default: xvector, with 16 kHz and 80 fbank bins)",
    )
    add_set_flag(parser)
    parser.add_argument(
        "--valid-speakers",
        type=int,
        metavar="N",
        help="speakers to hold out (default: 5%% of those with several clips, from 4 to 40)",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed of the split, the trials and the order in the shards (default: 0)",
    )
    parser.add_argument(
        "--max-rejected",
        type=float,
        default=0.05,
        metavar="SHARE",
        help="fail if more than this share of the utterances is unusable (default: 0.05)",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="threads (default: one per core)")
    add_mixing_flags(parser)
    add_allow_commands_flag(parser)
    parser.add_argument(
        "--download", choices=list(DOWNLOADS), help="fetch this corpus into OUT; takes no DATA"
    )
    parser.add_argument(
        "--mirror",
        default=OPENSLR,
        metavar="URL",
        help=f"where to download from (default: {OPENSLR})",
    )


def run(flags: Namespace) -> None:
    if flags.download and flags.data:
        cause = f"--download takes one folder, and found {len(flags.data) + 1}."
        remedy = "Download first, then prepare the result with a second command."
        raise UserError(cause, remedy, code="invalid_argument")
    if flags.download:
        uses = download(flags.download, flags.out, mirror=flags.mirror)
        words = []
        for use, folder in uses.items():
            words += ["--set", f"{use}={folder}"] if "." in use else [f"--{use}", str(folder)]
        print(f"{flags.download} is in {flags.out}. To use it, add to tfspk-train:")
        print(f"  {shlex.join(words)}")
        return
    if not flags.data:
        remedy = "Give the data and then the folder to write: tfspk-prepare DATA OUT"
        raise UserError(f"Found only '{flags.out}'.", remedy, code="invalid_argument")
    # Each argument of `tfspk.prepare` has a flag of the same name.
    arguments = {name: getattr(flags, name) for name in signature(tfspk.prepare).parameters}
    prepared = tfspk.prepare(**arguments)
    train = ["tfspk-train", "--params", flags.params]
    train += [word for change in flags.overrides for word in ("--set", change)]
    train += ["--data", prepared.train]
    if prepared.valid and prepared.trials:
        train += ["--valid", prepared.valid, "--trials", prepared.trials]
    print(f"{prepared.report}\n{prepared.path} is ready. Next:\n  {shlex.join(train)}")


main = command("prepare", __doc__, add_flags, run)
