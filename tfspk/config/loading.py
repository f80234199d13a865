"""From a recipe's name or a file, through `extends` and `--set`, to checked parameters."""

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
from tfspk.config.params import FORMAT_VERSION, NETWORK, Params, ParamsSource, params_from_dict
from tfspk.config.schema import flatten, takes_text, to_dict

Overrides = Sequence[str] | Mapping[str, Any]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries params/ inside the package; a checkout has it beside the package.
RECIPES = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "params"
_SUFFIXES = (".json", ".yaml", ".yml")
MAX_EXTENDED_FILES = 64
_MAX_CASE_LETTERS = 48  # In a folder's name, where each may take four of 255 bytes.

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
        start: The parameters of the model to start from, for `init.same_network`.
        case: Which one to take from a file of several cases.
        edition: That of a run to resume. A recipe that has changed since is read as it was.
    """
    changes = _nest(overrides)
    edition = edition or changes.get("edition")
    if isinstance(source, str | Path):
        path = _find(str(source), Path())
        given = _read_edition(path, edition)
    else:
        path, given = Path("parameters"), to_dict(source) if source is not None else {}
    content, where = _resolve(given, path, (), count(1), case, edition), str(path)
    content |= {"edition": edition} if edition else {}
    init = _merge(content, changes).get("init")
    if start is not None and isinstance(init, Mapping) and init.get("same_network"):
        content = _merge({name: to_dict(getattr(start, name)) for name in NETWORK}, content)
    if demo:
        content = _merge(content, _demo_budget(content, flatten(changes)))
    content = _merge(content, _floor_under_a_new_rate(flatten(content), flatten(changes)))
    return params_from_dict(
        _merge(content, changes), f"{where} with `overrides`" if changes else where
    )


def recipe_name(source: ParamsSource, case: str | None = None) -> str:
    """A name for the folders and files that are made from these parameters."""
    path = Path(source if isinstance(source, str | Path) else "custom")
    name = path.stem if path.suffix.lower() in _SUFFIXES else path.name
    return name if case is None else f"{name}-{_as_file_name(case)}"


def recipes() -> dict[str, Path]:
    """The recipes that come with tfspk, by name."""
    return {path.stem: path for path in sorted(RECIPES.iterdir()) if path.suffix in _SUFFIXES}


def _as_file_name(text: str) -> str:
    """`text` if it is harmless. Otherwise a digest keeps apart the texts that come out alike."""
    plain = re.sub(r"[^\w.+-]", "_", text)[:_MAX_CASE_LETTERS]
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return text if plain == text else f"{plain}-{digest}"


def _read_recipe(name: str) -> dict[str, Any]:
    path = recipes()[name]
    return _resolve(read_document(path), path, (), count(1))


def _read_edition(path: Path, edition: int | None) -> dict[str, Any]:
    earlier = path.parent / "editions" / f"{path.stem}.{edition}{path.suffix}"
    return read_document(earlier if edition and earlier.is_file() else path)


def _find(name: str, beside: Path, other_than: Path | None = None) -> Path:
    for path in (beside / (name + suffix) for suffix in ("", *_SUFFIXES)):
        with suppress(OSError):  # Such as a name too long for the file system.
            if path.is_file() and path != other_than:
                return path
    known = recipes()
    if recipe_name(name).lower() in known and Path(name).name == name:
        return known[recipe_name(name).lower()]
    advice = did_you_mean(recipe_name(name), known)
    raise UserError(f"'{name}' is neither a parameter file nor a recipe. {advice}")


def _resolve(
    content: dict[str, Any],
    path: Path,
    children: tuple[Path, ...],
    files_read: Iterator[int],
    case: str | None = None,
    edition: int | None = None,
) -> dict[str, Any]:
    """`content` laid over the files that it extends."""
    content = dict(translate(content, path, _read_recipe, case))
    version = content.pop("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise UserError(f"{path} has format_version {version!r}, which needs a newer tfspk.")
    parents = content.pop("extends", [])
    parents = [parents] if isinstance(parents, str) else parents
    if not isinstance(parents, list) or not all(isinstance(each, str) for each in parents):
        raise UserError(f"{path}: extends is {parents!r}, but must name a recipe or a file.")
    inherited: dict[str, Any] = {}
    lineage = (*children, path.resolve())
    for name in parents:
        try:
            parent = _find(name, path.parent, other_than=path)
        except UserError as error:
            raise UserError(f"{path}: extends {error}") from None
        if parent.resolve() in lineage:
            raise UserError(f"{path} extends {parent}, which leads back to it.")
        if next(files_read) > MAX_EXTENDED_FILES:
            raise UserError(f"{lineage[0]} extends more than {MAX_EXTENDED_FILES} files in all.")
        own = _resolve(_read_edition(parent, edition), parent, lineage, files_read, None, edition)
        inherited = _merge(inherited, own)
    return _merge(inherited, content)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            # Another type of part has other keys, so it starts from its own defaults. Any
            # schedule needs the recipe's warm-up.
            same = "type" not in value or str(value["type"]).lower() == str(old.get("type")).lower()
            keeps_keys = same or "type" not in old or key == "optimizer"
            kept = old if keeps_keys else {name: old[name] for name in old.keys() & {"warmup"}}
            value = _merge(kept, value)
        merged[key] = value
    return merged


def _nest(overrides: Overrides) -> dict[str, Any]:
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
        raise UserError(f"`overrides={text}`: write KEY=VALUE, as in train.batch_size=64.")
    if not value:  # Most likely a shell variable that is not set.
        raise UserError(f"`overrides={text}` has no value. To switch it off, write {key}=null.")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if takes_text(Params, key.split(".")) and value != "null" and not quoted:
        return key, value  # A path's '#', ':' and '[' are not YAML's, and 007 is not seven.
    try:
        return key, parse_yaml(value)
    except UserError as error:
        raise UserError(f"`overrides={text}`: {error}") from None


def _floor_under_a_new_rate(given: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """A rate set at or below the recipe's floor takes the floor down with it."""
    rate, floor = "optimizer.learning_rate", "schedule.min_learning_rate"
    match changed.get(rate), given.get(rate), given.get(floor):
        case float(new), float(old) | int(old), float(lowest) if 0 < new <= lowest <= old:
            return _nest({floor: lowest * new / old})
    return {}


def _demo_budget(content: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that bring `content` within the demo's limits."""
    given = flatten(content)
    least = changed.get("data.min_frames")
    is_longer = isinstance(least, int) and least > _DEMO_LIMITS["data.max_frames"]
    longer: dict[str, Any] = {"data.max_frames": least} if is_longer else {}
    group, parts = (
        given[key] if isinstance(given.get(key), int) and given[key] > 0 else 1
        for key in ("data.segments_per_speaker", "train.accumulate")
    )
    # A smaller batch must still divide evenly, and hold two speakers.
    unit = math.lcm(group, parts)
    batch = max(_DEMO_LIMITS["train.batch_size"] // unit, 2) * unit
    return _nest(
        {
            key: limit
            for key, limit in (_DEMO_LIMITS | longer | {"train.batch_size": batch}).items()
            if key.partition(".")[0] not in given  # It is not a section: leave that to be reported.
            and (
                given.get(key) is None
                or (isinstance(given[key], int | float) and given[key] > limit)
            )
        }
    )
