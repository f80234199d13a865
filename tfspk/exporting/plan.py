"""Chooses an export's format and path, and refuses what cannot work, before TensorFlow starts."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tfspk.artifacts.card import PARAMS, Card
from tfspk.artifacts.stored import EXPORT_CARD, EXPORTS, StoredModel, export_versions, is_export
from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.files import check_writable
from tfspk.base.remote import Mirror, list_files, url_of
from tfspk.base.system import require_extra, require_full_install
from tfspk.config import to_dict
from tfspk.config.frontends import Fbank
from tfspk.config.inputs import Inputs
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.storage import CALIBRATION, calibration_inside, calibration_of

FORMATS = ("savedmodel", "onnx", "sherpa", "tflite")

_NEEDED_FROM_A_STORE = (f"{EXPORT_CARD}/{PARAMS}", f"{EXPORT_CARD}/{CALIBRATION}")
_FILE_KINDS = {"onnx": "onnx", "sherpa": "onnx", "tflite": "tflite"}
# What sherpa-onnx computes for a speaker model. No metadata changes it, except the rate.
_SHERPA_FRONTEND = Fbank(snip_edges=False, high_freq=-400.0)
_bad_argument = partial(UserError, code="invalid_argument")


@dataclass(frozen=True)
class ExportPlan:
    """What to write, and where."""

    stored: StoredModel
    card: Card
    format: str
    path: Path
    int8: bool
    cohort: bool = True  # Whether to include a calibration that holds other people's embeddings.
    calibration: Calibration | None = None  # The model's own, whichever weights it was fitted on.
    earlier: Calibration | None = None  # That of the export that is to be replaced, if it has one.

    @property
    def location(self) -> str:
        return url_of(self.path) or str(self.path)


@dataclass(frozen=True)
class Exported:
    """A checked export. It can be given wherever a model's path can.

    Attributes:
        location: Its path, or its URL in an object store.
        source: The weights that it was made from, such as "runs/lstm at step 100".
        difference: The largest difference from the source, relative to the largest output.
    """

    location: str
    format: str
    source: str
    card: Card = field(repr=False)
    difference: float
    is_calibrated: bool

    @property
    def path(self) -> Path:
        return Path(self.location)

    def __fspath__(self) -> str:
        return self.location


def plan_export(
    stored: StoredModel,
    output: Path | None = None,
    format: str | None = None,
    int8: bool = False,
    node: str | None = None,
    cohort: bool = True,
) -> ExportPlan:
    """The format defaults to what `output`'s extension names, or else to a SavedModel."""
    stored.require_weights("Exporting")
    suffix = output.suffix[1:].lower() if output else ""
    named = suffix if suffix in _FILE_KINDS.values() else None
    format = format or named or "savedmodel"
    if format not in FORMATS:
        raise _bad_argument(f"`format` is '{format}'.", did_you_mean(format, FORMATS))
    kind = _FILE_KINDS.get(format)
    if named not in (None, kind):
        raise _bad_argument(f"`format` is {format}, but `output` ends in .{named}.", "Change one.")
    if int8 and format != "tflite":
        raise _bad_argument(f"`int8` is for `format=tflite`, and the format is {format}.")
    if format == "sherpa":
        _require_sherpa_fit(stored.card)
    require_full_install("Exporting", "tensorflow")
    if kind == "onnx":
        require_full_install(f"`format={format}`", "onnx", "onnxruntime", "tf2onnx")
    elif kind == "tflite":
        require_extra("tflite", "`format=tflite`", "ai_edge_litert")
    path = output or _default_path(stored, format, int8)
    earlier = _check_destination(path, is_file=kind is not None)
    check_writable(path)
    return ExportPlan(
        stored, stored.card_at(node), format, path, int8, cohort, calibration_of(stored), earlier
    )


def _default_path(stored: StoredModel, format: str, int8: bool) -> Path:
    if stored.is_export:
        cause = f"{stored.location} is an export already."
        raise _bad_argument(cause, "Give `output` for another.", path=stored.location)
    folder = Path(stored.location, EXPORTS)
    if format == "savedmodel":
        url = url_of(folder)
        names = list_files(url) if url else [path.name for path in export_versions(folder)]
        top_level = [name.partition("/")[0] for name in names]
        versions = [int(name) for name in top_level if name.isdecimal()]
        return folder / str(max(versions, default=0) + 1)
    stem = "sherpa" if format == "sherpa" else "model-int8" if int8 else "model"
    return folder / f"{stem}.{_FILE_KINDS[format]}"


def _check_destination(path: Path, is_file: bool) -> Calibration | None:
    """Refuses to replace anything but an export. Returns that export's calibration, if any."""
    name = url_of(path) or str(path)
    if url_of(path):
        mirror = Mirror(name)
        if mirror.pull(lambda file: file in _NEEDED_FROM_A_STORE):
            (mirror.path / "other files").mkdir(parents=True)  # It is not empty in the store.
        path = mirror.path
    if not path.exists():
        return None
    wanted = "file" if is_file else "folder"
    refusal = partial(UserError, path=name, code="would_overwrite")
    if path.is_dir() == is_file:
        raise refusal(f"{name} exists and is not a {wanted}.", f"Give `output` a new {wanted}.")
    if not is_export(path) and (is_file or any(path.iterdir())):
        raise refusal(f"{name} exists and is not an export.", f"Give `output` a new {wanted}.")
    try:
        return calibration_inside(path)
    except UserError as error:
        cause = f"{name} holds a calibration that cannot be read, and so could not be kept."
        raise refusal(cause, f"Move it away, or give `output` a new {wanted}.") from error


def _require_sherpa_fit(card: Card) -> None:
    otherwise = "`format=onnx` takes any model."
    if not card.params.task.open_set:
        cause = f"sherpa-onnx runs speaker embeddings, and task.type is {card.params.task.type}."
        raise UserError(cause, otherwise, code="unsupported")
    frontend = card.params.frontend
    if card.inputs != Inputs() or not isinstance(frontend, Fbank):
        takes = card.inputs.describe() if card.inputs != Inputs() else f"{frontend.type} features"
        raise UserError(
            "sherpa-onnx computes Kaldi's filter banks from mono audio, and this model was "
            f"trained on {takes}.",
            otherwise,
            code="unsupported",
        )
    # Dither applies in training only, and the energy options only with `use_energy`.
    free = ("sample_rate", "dither", "raw_energy", "energy_floor")
    theirs = replace(_SHERPA_FRONTEND, **{key: getattr(frontend, key) for key in free})
    if frontend.top_freq == theirs.top_freq:
        theirs = replace(theirs, high_freq=frontend.high_freq)
    ours = to_dict(frontend)
    needed = {key: value for key, value in to_dict(theirs).items() if value != ours[key]}
    if needed:
        found = ", ".join(f"frontend.{key} is {_as_typed(ours[key])}" for key in needed)
        changes = " and ".join(f"frontend.{key}={_as_typed(needed[key])}" for key in needed)
        cause = f"sherpa-onnx cannot compute this model's features: {found}."
        remedy = f"Train or fine-tune it with {changes}. {otherwise}"
        raise UserError(cause, remedy, code="unsupported")


def _as_typed(value: object) -> str:
    """A value as a user would write it after --set."""
    return json.dumps(value).strip('"').removesuffix(".0")
