"""The encoders, poolings and objectives by name, whether built in or from a plug-in.

A part is a Keras layer and a dataclass of its settings. The built-in settings are in this
package, apart from their layers, so that a parameter file is checked without TensorFlow.
"""

import importlib
import importlib.util
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from types import new_class
from typing import Any, ClassVar, TypeVar

from tfspk.base.errors import UserError
from tfspk.config.schema import ParamError, StoredVariant, Variant, parse, require_readable, to_dict

log = logging.getLogger(__name__)

ENTRY_POINTS = "tfspk.plugins"
# Called before a plug-in is loaded, since a command sets up its process before TensorFlow starts.
before_loading: list[Callable[[], None]] = []

LayerClass = TypeVar("LayerClass", bound=type)

_bad_argument = partial(UserError, code="invalid_argument")
_REMEDY = "Install it, import it, or name its file or module with `plugin`."
_layers: dict[Any, type] = {}  # The layer class of each settings class.
_loading: ContextVar[str | None] = ContextVar("tfspk_plugin", default=None)


class NameClash(UserError):
    """Two parts of one kind have the same name."""


@dataclass(frozen=True)
class PartOptions(Variant):
    """The settings of an encoder, a pooling or an objective."""

    # The attributes that running an export needs, which are therefore stored with it.
    facts: ClassVar[tuple[str, ...]]
    # What to call the plug-in that brought the part. It is for messages, and never imported.
    plugin: ClassVar[str | None] = None

    @classmethod
    def named(cls, name: Any, key: str) -> Any:
        if isinstance(name, str) and name.strip().lower() not in cls.variants:
            _load_installed_plugins()
        try:
            return super().named(name, key)
        except ParamError as error:
            raise ParamError(key, error.problem, f"Is it a plug-in's? {_REMEDY}") from None


def register(
    name: str, settings: type[PartOptions] | None = None
) -> Callable[[LayerClass], LayerClass]:
    """Decorates an Encoder, Pooling or Objective, so that a recipe can choose it as `type: name`.

    Args:
        name: Lower-case letters, digits and underscores.
        settings: A frozen dataclass derived from EncoderOptions, PoolingOptions or
            ObjectiveOptions. Its fields are the part's keys, and the layer gets it as `options`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        wanted = "a name of lower-case letters, digits and underscores"
        cause = f"tfspk.register takes {wanted}, and got {name!r}."
        raise _bad_argument(cause, 'Write @tfspk.register("my_part", MySettings).')

    def decorate(layer: LayerClass) -> LayerClass:
        base = getattr(layer, "settings_base", None)
        if not isinstance(layer, type) or base is None:
            raise _bad_argument(
                f"Cannot register {getattr(layer, '__name__', layer)} as '{name}': it must be a "
                "class derived from Encoder, Pooling or Objective, which are in tfspk.contract."
            )
        known = base.variants.get(name)
        if known in _layers and _definition_of(_layers[known]) != _definition_of(layer):
            part = f"an {base.section}" if base.section[0] in "eo" else f"a {base.section}"
            cause = f"There is already {part} called '{name}', from {known.plugin or 'tfspk'}."
            raise NameClash(cause, f"Register {layer.__name__} under another name.")
        if known is None or known is not settings:  # Built-in settings have their type already.
            own = _checked(settings or base, base, name)
            known = new_class(own.__name__, (own,), {"type": name})
            known.plugin = _loading.get() or _plugin_name(layer)  # type: ignore[attr-defined]
        _layers[known] = layer
        return layer

    return decorate


def load_plugin(source: str | PathLike[str]) -> None:
    """Runs a Python file or imports a module, once, for the parts that it registers."""
    text = fspath(source)
    is_module = all(part.isidentifier() for part in text.split(".")) and not text.endswith(".py")
    path = Path(f"{text}.py" if is_module else text).expanduser()
    if is_module and not path.is_file():
        with _running(text, shown=text):
            importlib.import_module(text)
        return
    if not path.is_file() or path.suffix != ".py":
        fault = "is not a .py file" if path.exists() else "does not exist"
        remedy = "Give a Python file, or a module's name."
        raise UserError(f"The plug-in {text} {fault}.", remedy, path=text, code="not_found")
    module = f"tfspk_plugin:{path.resolve()}"
    if module not in sys.modules:
        spec = importlib.util.spec_from_file_location(module, path.resolve())
        assert spec is not None and spec.loader is not None
        sys.modules[module] = importlib.util.module_from_spec(spec)  # Dataclasses look there.
        try:
            with _running(path.name, shown=text):
                spec.loader.exec_module(sys.modules[module])
        except UserError:
            del sys.modules[module]
            raise


def registered() -> dict[Any, type]:
    """The layer of each part that has been imported, by the class of its settings."""
    return {kind: layer for kind, layer in _layers.items() if kind in kind.variants.values()}


def options_for(layer: type) -> Any:
    """The class of a part's settings, which knows its `section` and its `type`."""
    for options, registered_layer in registered().items():
        if registered_layer is layer:
            return options
    cause = f"{getattr(layer, '__name__', repr(layer))} is not registered."
    raise _bad_argument(cause, "Give a class that @tfspk.register decorates.")


def build_part(options: Any, *arguments: Any) -> Any:
    """The layer that these settings are for, named after its section."""
    options = with_its_class(options)
    return _layers[type(options)](options, *arguments, name=options.section)


def with_its_class(options: Any, owner: str = "This model") -> Any:
    """Turns a StoredVariant into its plug-in's settings class. Others are returned as they are."""
    if not isinstance(options, StoredVariant):
        return options
    (base,) = (kind for kind in PartOptions.__subclasses__() if kind.section == options.section)
    if options.type not in base.variants:
        _load_installed_plugins()
    needs = f"{owner} needs the {base.section} '{options.type}' of the plug-in {options.plugin}"
    if getattr(base.variants.get(options.type), "plugin", None) is None:
        remedy = f"{_REMEDY} Running an export needs no plug-in."
        raise UserError(f"{needs}.", remedy, code="missing_package")
    try:
        return parse(base, to_dict(options), base.section)
    except ParamError as error:
        raise error.within(f"{needs}, in the version that it was trained with") from None


def record_of(options: Any) -> dict[str, Any]:
    """What a model stores about a plug-in's part, so that its export runs without the plug-in."""
    facts = {name: to_dict(getattr(options, name)) for name in options.facts}
    return {"plugin": options.plugin} | facts


def stand_in(base: type[PartOptions], values: Mapping[str, Any], record: Mapping[str, Any]) -> Any:
    """The inverse of `to_dict` and `record_of`, with no need of the plug-in."""
    facts = {name: record[name] for name in ("plugin", *base.facts)}
    return StoredVariant(
        section=base.section, type=values["type"], values=dict(values), facts=base.facts, **facts
    )


def _checked(settings: Any, base: Any, name: str) -> Any:
    refusal = f"Cannot register '{name}': its settings"
    if not isinstance(settings, type) or not issubclass(settings, base):
        raise _bad_argument(f"{refusal} must be a class derived from {base.__name__}.")
    if "__dataclass_fields__" not in vars(settings):
        raise _bad_argument(f"{refusal} need @dataclass(frozen=True) above {settings.__name__}.")
    try:
        require_readable(settings)
    except ParamError as error:
        raise error.within(f"{refusal} cannot be read from a parameter file") from None
    return settings


def _definition_of(layer: type) -> tuple[object, str]:
    """A class's file and name, which stay the same if a notebook defines it again."""
    file = getattr(sys.modules.get(layer.__module__), "__file__", None)
    return Path(file).resolve() if file else layer.__module__, layer.__qualname__


def _plugin_name(layer: type) -> str:
    file, module = _definition_of(layer)[0], layer.__module__
    return file.name if module == "__main__" and isinstance(file, Path) else module


def _load_installed_plugins() -> None:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    for entry in entry_points(group=ENTRY_POINTS):
        package = entry.dist.name if entry.dist else entry.module
        try:
            with _running(package, shown=package):
                entry.load()
        except NameClash:
            raise
        except UserError as error:  # The wanted part may well be in another plug-in.
            log.warning("%s", error)


@contextmanager
def _running(plugin: str, shown: str) -> Iterator[None]:
    """Marks the parts that get registered as this plug-in's, and explains any failure."""
    for action in before_loading:
        action()
    token = _loading.set(plugin)
    try:
        yield
    except UserError as error:
        kind = NameClash if isinstance(error, NameClash) else UserError
        cause = f"The plug-in {shown} cannot be loaded. {error.cause}"
        raise kind(cause, error.remedy, path=shown, code=error.code) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f" at {at.filename}, line {at.lineno}" for at in frames if at.name == "<module>"]
        cause = f"The plug-in {shown} cannot be loaded{own[-1] if own else ''}"
        raise UserError(f"{cause}: {type(error).__name__}: {error}", path=shown) from error
    finally:
        _loading.reset(token)
