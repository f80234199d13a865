"""voice-vector's `hparams.yaml`: named cases, each of which changes some of `default.yaml`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config.documents import read_document
from tfspk.config.originals import voice_vector


def holds_cases(content: Mapping[str, Any]) -> bool:
    cases = (voice_vector.dotted(case) for case in content.values() if isinstance(case, Mapping))
    groups = tuple(f"{group}." for group in voice_vector.GROUPS)
    return any(str(key).startswith((*groups, "logdir_path")) for case in cases for key in case)


def choose_case(
    content: Mapping[str, Any], path: Path, case: str | None
) -> tuple[dict[str, Any], str]:
    """A case's dotted keys merged over the defaults, and their source as messages name it.

    `content` is that of `path`, which may be either of the two files. The other lies beside it.
    """
    defaults: Mapping[str, Any]
    if holds_cases(content):
        cases_path, defaults_path = path, _beside(path, "hparams", "default")
        cases, defaults = content, read_document(defaults_path) if defaults_path else {}
    elif not voice_vector.recognises(content):
        purpose = f"`case={case}` chooses among the cases of voice-vector's hparams.yaml"
        raise _bad_case(f"{purpose}, and {path} holds none.", "Leave out `case`.", path)
    elif found := _beside(path, "default", "hparams"):
        cases_path, defaults_path = found, path
        cases, defaults = read_document(found), content
    else:
        fault = f"{path} holds voice-vector's defaults, and no hparams.yaml lies beside it"
        remedy = "Put the two files in one folder, or leave out `case`."
        raise _bad_case(f"`case={case}`: {fault}.", remedy, path)
    changes = _case_named(case, {str(name): keys for name, keys in cases.items()}, cases_path)
    over = f", over {defaults_path.name}" if defaults_path else ""
    where = f"{cases_path} (case {case}{over})"
    return voice_vector.dotted(defaults) | voice_vector.dotted(changes), where


def _case_named(case: str | None, cases: Mapping[str, Any], path: Path) -> Mapping[str, Any]:
    known = f"Choose from: {', '.join(cases)}."
    if case is None:
        raise _bad_case(f"{path} holds voice-vector's cases, so it needs `case=NAME`.", known, path)
    if case not in cases:
        nearest = did_you_mean(case, cases)
        advice = known if nearest == known else f"{nearest} {known}"
        raise _bad_case(f"{path} has no case '{case}'.", advice, path)
    if not isinstance(cases[case], Mapping | None):
        cause = f"{path}: the case '{case}' must hold groups, such as signal or train."
        raise UserError(cause, path=path, code="malformed_file")
    return cases[case] or {}


def _bad_case(cause: str, remedy: str, path: Path) -> UserError:
    return UserError(cause, remedy, path=path, code="invalid_argument")


def _beside(path: Path, own: str, other: str) -> Path | None:
    """The other file of the pair: my_default.yaml for my_hparams.yaml, or else default.yaml."""
    for name in (path.name.replace(own, other), f"{other}.yaml", f"{other}.yml"):
        with suppress(OSError):  # Such as a name too long for the file system.
            if name != path.name and path.is_file() and (path.parent / name).is_file():
                return path.parent / name
    return None
