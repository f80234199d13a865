"""voice-vector's `hparams.yaml`: named cases, each of which changes some of `default.yaml`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config.documents import read_document
from tfspk.config.originals import voice_vector


def holds_cases(content: Mapping[str, Any]) -> bool:
    cases = (voice_vector.dotted(each) for each in content.values() if isinstance(each, Mapping))
    groups = tuple(f"{group}." for group in voice_vector.GROUPS)
    return any(str(key).startswith((*groups, "logdir_path")) for case in cases for key in case)


def choose_case(
    content: Mapping[str, Any], path: Path, case: str | None
) -> tuple[dict[str, Any], str]:
    """A case's dotted keys over the defaults, and words for where they are from.

    `content` is that of `path`, which may be either of the two files. The other lies beside it.
    """
    defaults: Mapping[str, Any]
    if holds_cases(content):
        cases_path, defaults_path = path, _beside(path, "hparams", "default")
        cases, defaults = content, read_document(defaults_path) if defaults_path else {}
    elif not voice_vector.recognises(content):
        raise UserError(
            f"`case={case}` chooses among the cases of voice-vector's hparams.yaml, and {path} "
            "holds none. Leave out `case`."
        )
    elif found := _beside(path, "default", "hparams"):
        cases_path, defaults_path = found, path
        cases, defaults = read_document(found), content
    else:
        raise UserError(
            f"`case={case}`: {path} holds voice-vector's defaults, and no hparams.yaml lies beside "
            "it. Put the two files in one folder, or leave out `case`."
        )
    changes = _case_named(case, {str(name): each for name, each in cases.items()}, cases_path)
    over = f", over {defaults_path.name}" if defaults_path else ""
    where = f"{cases_path} (case {case}{over})"
    return voice_vector.dotted(defaults) | voice_vector.dotted(changes), where


def _case_named(case: str | None, cases: Mapping[str, Any], path: Path) -> Mapping[str, Any]:
    known = f"Choose from: {', '.join(cases)}."
    if case is None:
        raise UserError(f"{path} holds voice-vector's cases, so it needs `case=NAME`. {known}")
    if case not in cases:
        nearest = did_you_mean(case, cases)
        advice = known if nearest == known else f"{nearest} {known}"
        raise UserError(f"{path} has no case '{case}'. {advice}")
    if not isinstance(cases[case], Mapping | None):
        raise UserError(f"{path}: the case '{case}' must hold groups, such as signal or train.")
    return cases[case] or {}


def _beside(path: Path, own: str, other: str) -> Path | None:
    """The other file of the pair: my_default.yaml for my_hparams.yaml, or else default.yaml."""
    for name in (path.name.replace(own, other), f"{other}.yaml", f"{other}.yml"):
        with suppress(OSError):  # Such as a name too long for the file system.
            if name != path.name and path.is_file() and (path.parent / name).is_file():
                return path.parent / name
    return None
