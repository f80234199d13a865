"""Loads a recipe or a parameter file, applies `extends` and `--set`, and checks the result."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config.documents import MAX_NESTING, parse_yaml, read_document
from tfspk.config.originals import translate
from tfspk.config.params import FORMAT_VERSION, NETWORK, Params, ParamsSource
from tfspk.config.schema import ParamError, flatten, parse, takes_text, to_dict

Overrides = Sequence[str] | Mapping[str, Any]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries params/ inside the package; a checkout has it beside the package.
RECIPES = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "params"
_SUFFIXES = (".json", ".yaml", ".yml")
MAX_EXTENDED_FILES = 64
_MAX_CASE_LETTERS = 48  # A folder's name holds 255 bytes, and a letter may take four.
# The edition in which each of these recipes last changed. When you change a recipe, raise
# `params.EDITION` and record it here, so that runs of the old recipe still resume.
_CHANGED_IN_EDITION = {"fast": 2, "adapt": 2}

# Upper limits on the demo corpus, which keep a first run short. `--set` still wins.
_DEMO_LIMITS = {
    "data.min_frames": 100,
    "data.max_frames": 100,
    "train.batch_size": 32,
    "train.max_epochs": 6,
    "train.steps_per_epoch": 50,
}


def load_params(
    source: ParamsSource,
    overrides: Overrides = (),
    demo: bool = False,
    start: Params | None = None,
    case: str | None = None,
    edition: int | None = None,
) -> Params:
    """Resolves and checks parameters.

    Args:
        source: A recipe's name, a JSON or YAML file, or the content of one. None is all defaults.
        overrides: "dotted.key=value" strings as for `--set`, or a table of dotted keys.
        demo: Shorten the run for the demo corpus.
        start: The parameters of the model to start from, or of the run to resume.
        case: The case to take from voice-vector's hparams.yaml.
        edition: The edition of the run to resume. If the built-in recipe has changed since that
            edition, the run's own parameters (`start`) are used in its place.
    """
    changes = _nest(overrides)
    resumed = start if edition else None
    if isinstance(source, str | Path):
        path = _find(str(source), Path())
        given = _read(path, resumed)
    else:
        path, given = Path("parameters"), to_dict(source) if source is not None else {}
    content = _resolve(given, path, (), count(1), case, resumed)
    content |= {"edition": edition} if edition else {}
    init = _merge(content, changes).get("init")
    if start is not None and isinstance(init, Mapping) and init.get("same_network"):
        content = _merge({name: to_dict(getattr(start, name)) for name in NETWORK}, content)
    if demo:
        content = _merge(content, _demo_budget(content, flatten(changes)))
    content = _merge(content, _lowered_minimum_rate(flatten(content), flatten(changes)))
    try:
        return parse(Params, _merge(content, changes))
    except ParamError as error:
        where = f"{path} with `overrides`" if changes else str(path)
        raise error.within(where, path if isinstance(source, str | Path) else None) from None


def recipe_name(source: ParamsSource, case: str | None = None) -> str:
    """A name for the folders and files that are made from these parameters."""
    path = Path(source if isinstance(source, str | Path) else "custom")
    name = path.stem if path.suffix.lower() in _SUFFIXES else path.name
    return name if case is None else f"{name}-{_as_file_name(case)}"


def recipes() -> dict[str, Path]:
    """The recipes that come with tfspk, by name."""
    return {path.stem: path for path in sorted(RECIPES.iterdir()) if path.suffix in _SUFFIXES}


def _as_file_name(text: str) -> str:
    """Makes `text` safe as a file name. If that changes it, a digest keeps the name unique."""
    plain = re.sub(r"[^\w.+-]", "_", text)[:_MAX_CASE_LETTERS]
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return text if plain == text else f"{plain}-{digest}"


def _read_recipe(name: str) -> dict[str, Any]:
    path = recipes()[name]
    return _resolve(read_document(path), path, (), count(1))


def _read(path: Path, resumed: Params | None) -> dict[str, Any]:
    """A file's content. For a recipe that has changed since a run began, the run's parameters."""
    content = read_document(path)
    if resumed is None or resumed.edition >= _CHANGED_IN_EDITION.get(path.stem, 0):
        return content
    if content != read_document(recipes()[path.stem]):  # The user's own file has the recipe's name.
        return content
    # The recipe's types still count, so that a run of another recipe is refused and not resumed.
    types = {key: value for key, value in flatten(content).items() if key.endswith(".type")}
    return _merge(to_dict(resumed), _nest(types))


def _find(name: str, beside: Path, other_than: Path | None = None) -> Path:
    """The file of this name in the folder `beside`, or else the recipe that comes with tfspk."""
    for path in (beside / (name + suffix) for suffix in ("", *_SUFFIXES)):
        with suppress(OSError):  # Such as a name too long for the file system.
            if path.is_file() and path != other_than:
                return path
    known = recipes()
    if recipe_name(name).lower() in known and Path(name).name == name:
        return known[recipe_name(name).lower()]
    advice = did_you_mean(recipe_name(name), known)
    cause = f"'{name}' is neither a parameter file nor a recipe."
    raise UserError(cause, advice, path=name, code="not_found")


def _resolve(
    content: dict[str, Any],
    path: Path,
    children: tuple[Path, ...],
    files_read: Iterator[int],
    case: str | None = None,
    resumed: Params | None = None,
) -> dict[str, Any]:
    """`content`, which was read from `path`, merged over the files that it extends.

    `children` are the files that extend it, and `files_read` counts the files of the whole tree.
    """
    content = dict(translate(content, path, _read_recipe, case))
    version = content.pop("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        cause = f"{path} has format_version {version!r}, which needs a newer tfspk."
        raise UserError(cause, path=path, code="newer_format")
    parents = content.pop("extends", [])
    parents = [parents] if isinstance(parents, str) else parents
    if not isinstance(parents, list) or not all(isinstance(name, str) for name in parents):
        cause = f"{path}: extends is {parents!r}, but must name a recipe or a file."
        raise UserError(cause, path=path, code="invalid_parameter")
    inherited: dict[str, Any] = {}
    lineage = (*children, path.resolve())
    for name in parents:
        try:
            parent = _find(name, path.parent, other_than=path)
        except UserError as error:
            cause = f"{path}: extends {error.cause}"
            raise UserError(cause, error.remedy, path=path, code=error.code) from None
        if parent.resolve() in lineage:
            cause = f"{path} extends {parent}, which leads back to it."
            raise UserError(cause, path=path, code="invalid_parameter")
        if next(files_read) > MAX_EXTENDED_FILES:
            cause = f"{lineage[0]} extends more than {MAX_EXTENDED_FILES} files in all."
            raise UserError(cause, path=lineage[0], code="limit_exceeded")
        own = _resolve(_read(parent, resumed), parent, lineage, files_read, None, resumed)
        inherited = _merge(inherited, own)
    return _merge(inherited, content)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            # Another type has other keys, so it starts from its own defaults. Only the optimizer's
            # keys and the schedule's warm-up suit every type.
            same = "type" not in value or str(value["type"]).lower() == str(old.get("type")).lower()
            keeps_keys = same or "type" not in old or key == "optimizer"
            kept = old if keeps_keys else {name: old[name] for name in old.keys() & {"warmup"}}
            value = _merge(kept, value)
        merged[key] = value
    return merged


def _nest(overrides: Overrides) -> dict[str, Any]:
    """Turns dotted keys into nested sections."""
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_assignment, overrides)
    nested: dict[str, Any] = {}
    for key, value in pairs:
        for name in reversed(key.split(".", MAX_NESTING)):
            value = {name: value}
        nested = _merge(nested, value)
    return nested


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        cause = f"`overrides={text}` is not an assignment."
        remedy = "To set a key, write KEY=VALUE, as in train.batch_size=64."
        raise UserError(cause, remedy, code="invalid_argument")
    if not value:  # Most likely a shell variable that is not set.
        remedy = f"To switch it off, write {key}=null."
        raise UserError(f"`overrides={text}` has no value.", remedy, code="invalid_argument")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if takes_text(Params, key.split(".")) and value != "null" and not quoted:
        return key, value  # YAML would misread a path that holds '#', ':' or '[', or is 007.
    try:
        return key, parse_yaml(value)
    except UserError as error:
        raise error.within(f"`overrides={text}`") from None


def _lowered_minimum_rate(given: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """If the rate is set at or below the recipe's minimum, the minimum is scaled down with it."""
    rate, floor = "optimizer.learning_rate", "schedule.min_learning_rate"
    new, old, lowest = changed.get(rate), given.get(rate), given.get(floor)
    if isinstance(new, float) and isinstance(old, int | float) and isinstance(lowest, float):
        return _nest({floor: lowest * new / old}) if 0 < new <= lowest <= old else {}
    return {}  # `parse` will report a value of the wrong type.


def _demo_budget(content: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that bring `content` within the demo's limits."""
    given = flatten(content)
    limits = dict(_DEMO_LIMITS)
    shortest = changed.get("data.min_frames")
    if isinstance(shortest, int):
        limits["data.max_frames"] = max(shortest, limits["data.max_frames"])
    # A smaller batch must still divide evenly, and hold two speakers.
    divisors = [given.get("data.segments_per_speaker"), given.get("train.accumulate")]
    unit = math.lcm(*(number for number in divisors if isinstance(number, int) and number > 0))
    limits["train.batch_size"] = max(limits["train.batch_size"] // unit, 2) * unit
    lowered = {}
    for key, limit in limits.items():
        value = given.get(key)
        is_section = key.partition(".")[0] not in given  # If not, `parse` will report it.
        if is_section and (value is None or (isinstance(value, int | float) and value > limit)):
            lowered[key] = limit
    return _nest(lowered)
