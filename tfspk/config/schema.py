"""Turns plain data into frozen dataclasses and back, refusing whatever does not fit their types."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from pathlib import PurePath
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from tfspk.base.errors import UserError, did_you_mean


@dataclass(frozen=True)
class Bounds:
    """The range that a number must lie in; `wording` completes "must be ..."."""

    wording: str
    low: float
    high: float = math.inf


Count = Annotated[int, Bounds("1 or more", 1)]
# For counts of things that are built one at a time, such as layers, where a typo would take hours.
Few = Annotated[int, Bounds("from 1 to 1000", 1, 1000)]
FewOrNone = Annotated[int, Bounds("from 0 to 1000", 0, 1000)]
Whole = Annotated[int, Bounds("0 or more", 0)]
Positive = Annotated[float, Bounds("above 0", math.ulp(0))]
NonNegative = Annotated[float, Bounds("0 or more", 0)]
Share = Annotated[float, Bounds("from 0 to 1", 0, 1)]
Factor = Annotated[float, Bounds("above 0 and at most 1", math.ulp(0), 1)]
BelowOne = Annotated[float, Bounds("at least 0 and below 1", 0, math.nextafter(1, 0))]

_LARGEST_INTEGER = 2**31 - 1
_NUMBER = re.compile(r"-?[0-9.]+(e-?[0-9]+)?")
_SCALARS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Variant:
    """The keys that a section has for one value of its `type`. The first variant is the default.

    A base class is declared with `section="encoder"`, and each variant with `type="lstm"`.
    """

    section: ClassVar[str]
    type: ClassVar[str]
    variants: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, section: str | None = None, type: str | None = None) -> None:
        if section is not None:
            cls.section, cls.variants = section, {}
        if type is not None:
            cls.type, cls.variants[type] = type, cls

    @classmethod
    def named(cls, name: Any, key: str) -> Any:
        return cls.variants[_parse_choice(tuple(cls.variants), name, key)]


class StoredVariant(SimpleNamespace):
    """Replaces a variant whose plug-in is not loaded. `values` holds its keys as stored."""


class ParamError(UserError):
    """A problem with one key. Raised in `__post_init__`, the key is relative to its section."""

    code = "invalid_parameter"

    def __init__(self, key: str, problem: str, remedy: str = "") -> None:
        shown = key if len(key) <= 200 else f"{key[:200]}..."
        super().__init__(f"{shown} {problem}", remedy)
        self.key, self.problem = key, problem


def require(condition: object, key: str, problem: str, remedy: str = "") -> None:
    """Raises a ParamError unless `condition` holds. `problem` continues a sentence after `key`."""
    if not condition:
        raise ParamError(key, problem, remedy)


def require_range(pair: tuple[float, float] | None, key: str) -> None:
    if pair is not None:
        require(pair[0] <= pair[1], key, f"is {list(pair)}, but the lower bound comes first.")


def parse(kind: Any, value: Any, key: str = "") -> Any:
    """`value` as an instance of the annotation `kind`. `key` is its dotted name, for errors."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        number, bounds = parse(arguments[0], value, key), arguments[1]
        _expect(bounds.low <= number <= bounds.high, key, value, bounds.wording)
        return number
    if origin in (Union, UnionType):
        (present,) = (option for option in arguments if option is not NoneType)
        return None if value is None else parse(present, value, key)
    if origin is Literal:
        return _parse_choice(arguments, value, key)
    if origin is tuple:
        return _parse_tuple(arguments, value, key)
    if origin is Mapping:
        _expect(isinstance(value, Mapping), key, value, "a table of names and values")
        return {str(name): parse(arguments[1], value[name], f"{key}.{name}") for name in value}
    if is_dataclass(kind):
        return value if isinstance(value, StoredVariant) else _parse_section(kind, value, key)
    return _parse_scalar(kind, value, key)


def to_dict(value: Any) -> Any:
    """The inverse of `parse`: plain data for JSON, with every default filled in."""
    if isinstance(value, StoredVariant):
        return to_dict(value.values)
    if is_dataclass(value):
        tag: dict[str, Any] = {"type": value.type} if isinstance(value, Variant) else {}
        return tag | {field.name: to_dict(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: to_dict(item) for name, item in value.items()}
    return [to_dict(item) for item in value] if isinstance(value, tuple) else value


def flatten(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one table of dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in section.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def takes_text(kind: Any, names: Sequence[str]) -> bool:
    """Whether the key that `names` leads to, down from the section `kind`, holds free text."""
    if not names:
        return kind in (str, str | None)
    return any(takes_text(keys_of(form).get(names[0]), names[1:]) for form in forms_of(kind))


def forms_of(kind: Any) -> list[Any]:
    """The dataclasses that a key with this annotation can hold. Empty unless it is a section."""
    if get_origin(kind) in (Union, UnionType):
        return [form for option in get_args(kind) for form in forms_of(option)]
    if not is_dataclass(kind):
        return []
    return list(vars(kind)["variants"].values()) if "variants" in vars(kind) else [kind]


def require_readable(section: Any) -> None:
    """Refuses a dataclass that `parse` could not fill, or whose defaults it would refuse."""
    kinds = keys_of(section)
    for field in fields(section):
        name, kind = field.name, kinds[field.name]
        taken = ("type", "section", "variants", "named", "facts", "plugin")
        require(name not in taken, name, "is a name that tfspk uses.", "Rename the field.")
        require(
            _is_readable(kind),
            name,
            f"is a {kind}, but must be bool, int, float, str, a Literal, a tuple such as "
            "tuple[int, ...], a dataclass, or one of them | None.",
        )
        if field.default is not MISSING:
            parse(kind, to_dict(field.default), f"the default of {name}")


def _is_readable(kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return len(arguments) == 2 and NoneType in arguments and any(map(_is_readable, arguments))
    if origin is tuple:
        return all(_is_readable(item) for item in arguments if item is not Ellipsis)
    if origin is Annotated:
        return arguments[0] in (int, float) and isinstance(arguments[1], Bounds)
    if is_dataclass(kind):
        return all(map(_is_readable, keys_of(kind).values()))  # type: ignore[arg-type]
    return origin is Literal or kind in _SCALARS


def _expect(condition: bool, key: str, value: Any, wanted: str, remedy: str = "") -> None:
    if not condition:
        found = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
        raise ParamError(key, f"is {found[:80]}, but must be {wanted}.", remedy)


def _parse_scalar(kind: type, value: Any, key: str) -> Any:
    if kind in (int, float) and type(value) in (int, float):
        _expect(abs(value) < 1e38, key, value, "a finite number")
        if kind is float:
            return float(value)
        _expect(abs(value) <= _LARGEST_INTEGER, key, value, f"at most {_LARGEST_INTEGER}")
        value = int(value) if value == int(value) else value
    if kind in (int, float) and isinstance(value, str) and _NUMBER.fullmatch(value):
        _expect(False, key, value, _SCALARS[kind], "Remove the quotes.")
    if kind is str and isinstance(value, PurePath):
        return str(value)
    if kind is str and isinstance(value, int | float):
        _expect(False, key, value, "text", "Put it in quotes.")  # Converting would make 007 into 7.
    _expect(type(value) is kind, key, value, _SCALARS[kind])
    return value


def _parse_choice(choices: tuple[Any, ...], value: Any, key: str) -> Any:
    folded = value.strip().lower() if isinstance(value, str) and value not in choices else value
    allowed = folded in choices and not isinstance(value, bool)
    _expect(allowed, key, value, f"one of: {', '.join(map(str, choices))}")
    return choices[choices.index(folded)]


def _parse_tuple(kinds: tuple[Any, ...], value: Any, key: str) -> tuple[Any, ...]:
    _expect(isinstance(value, list | tuple), key, value, "a list in [square brackets]")
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    _expect(len(value) == len(kinds), key, value, f"a list of {len(kinds)} values")
    return tuple(parse(kind, value[i], f"{key}[{i}]") for i, kind in enumerate(kinds))


def _parse_section(kind: Any, value: Any, key: str) -> Any:
    _expect(isinstance(value, Mapping), key, value, "a section of keys and values")
    given = dict(value)
    if issubclass(kind, Variant):
        kind = kind.named(given.pop("type", next(iter(kind.variants))), f"{key}.type")
    prefix = f"{key}." if key else ""
    hints = keys_of(kind)
    for name in given:
        if name not in hints:
            raise _unknown_key(kind, str(name), prefix)
    for field in fields(kind):
        optional = field.default is not MISSING or field.default_factory is not MISSING
        require(optional or field.name in given, prefix + field.name, "is missing.")
    parsed = {name: parse(hints[name], item, prefix + name) for name, item in given.items()}
    try:
        return kind(**parsed)
    except ParamError as error:
        raise ParamError(prefix + error.key, error.problem, error.remedy) from None


def _unknown_key(kind: Any, name: str, prefix: str) -> ParamError:
    key = prefix + name
    for section, hint in keys_of(kind).items():
        if any(name in keys_of(form) for form in forms_of(hint)):
            return ParamError(
                key, "is not a key here.", f"Did you mean '{prefix}{section}.{name}'?"
            )
    if issubclass(kind, Variant):
        advice = did_you_mean(name, [*keys_of(kind), "type"], prefix)
        return ParamError(key, f"is not a key when {prefix}type is {kind.type}.", advice)
    return ParamError(key, "is not a key.", did_you_mean(name, keys_of(kind), prefix))


@cache
def keys_of(kind: Any) -> dict[str, Any]:
    """The annotation of each field of a dataclass."""
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind)}
