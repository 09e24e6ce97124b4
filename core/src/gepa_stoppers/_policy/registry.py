"""The stoppers, observers and hooks that one run can use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pluggy

from .. import _hookspecs
from .._errors import ConfigurationError, describe
from .discovery import DISABLE, declarations
from .options import Option, Signature, signature_of, suggest
from .variables import expand_variables, home_expanded

Kind = Literal["stopper", "observer"]
_KINDS: tuple[Kind, ...] = ("stopper", "observer")


@dataclass(frozen=True)
class Plugin:
    """A stopper or an observer that can be used by name."""

    kind: Kind
    name: str
    distribution: str
    _load: Callable[[], Any] = field(repr=False, compare=False)

    def load(self) -> Callable[..., Any]:
        """Import the class or factory. If it is broken, ConfigurationError gives the cause."""
        try:
            factory: Callable[..., Any] = self._load()
            signature_of(factory)
        except (Exception, SystemExit) as error:
            raise ConfigurationError(f"{self} is broken: {describe(error)}") from error
        return factory

    def options(self) -> tuple[Option, ...]:
        return signature_of(self.load()).options

    def schema(self) -> dict[str, Any]:
        """A JSON Schema for the table of its options."""
        return signature_of(self.load()).schema()

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r} from {self.distribution}"


class Registry:
    """What is installed, plus the `plugins` setting. Each run makes its own."""

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.available: list[Plugin] = []
        self._manager = pluggy.PluginManager(_hookspecs.PROJECT)
        self._manager.add_hookspecs(_hookspecs)
        self._always_on: set[str] = set()
        for group, name, distribution, load in declarations():
            if group == "plugins":
                self._add_always_on(name, distribution, load)
            for kind in _KINDS:
                if group == f"{kind}s":
                    self.available.append(Plugin(kind, name, distribution, load))
        for plugin in [plugins] if isinstance(plugins, str) else plugins:
            self._add_unpackaged(plugin)

    def create(self, kind: Kind, name: str, options: object, place: str, base_dir: Path) -> Any:
        """A fresh object from a name and its options: a mapping, True or one bare value."""
        plugin = self._find(kind, name, place)
        try:
            factory = plugin.load()
        except ConfigurationError as error:
            raise ConfigurationError(f"{place}: {error}") from error.__cause__
        arguments = _arguments(signature_of(factory), expand_variables(options, place), place)
        for option, value in arguments.items():
            if isinstance(value, Path):
                arguments[option] = base_dir / home_expanded(value, place)
        try:
            return factory(**arguments)
        except ValueError as error:
            raise ConfigurationError(f"{place}: {error} (says {plugin})") from error
        except Exception as error:
            raise ConfigurationError(f"{place}: {plugin} is broken: {describe(error)}") from error

    def implementations(self, hook: str, *, outermost: bool) -> list[tuple[str, Any]]:
        """The plugin name and function of each implementation, in pluggy's calling order."""
        return [
            (each.plugin_name, each.function)
            for each in reversed(getattr(self._manager.hook, hook).get_hookimpls())
            if outermost or each.plugin_name not in self._always_on
        ]

    def is_always_on(self, plugin_name: str) -> bool:
        return plugin_name in self._always_on

    def _find(self, kind: Kind, name: str, place: str) -> Plugin:
        claimants = [each for each in self.available if (each.kind, each.name) == (kind, name)]
        if len(claimants) > 1:
            sources = " and ".join(plugin.distribution for plugin in claimants)
            raise ConfigurationError(
                f"{place}: the {kind} {name!r} is claimed by {sources}. "
                f"Uninstall one, or name its distribution in {DISABLE}."
            )
        if not claimants:
            hint = self._hint(kind, name)
            raise ConfigurationError(f"{place}: no {kind} named {name!r} is installed. {hint}")
        return claimants[0]

    def _hint(self, kind: Kind, name: str) -> str:
        if any(plugin.name == name for plugin in self.available):
            other = "an observer" if kind == "stopper" else "a stopper"
            return f"It is {other}, and belongs under {'observe' if kind == 'stopper' else 'stop'}."
        if kind == "stopper" and name.endswith((".toml", ".json")):
            return "To read a policy from a file, give load_policy(path)."
        hint = suggest(name, {plugin.name for plugin in self.available if plugin.kind == kind})
        if hint.startswith("Available"):
            hint += " Others come with the extras of gepa-stoppers, which its README lists."
        return hint

    def _add_always_on(self, name: str, distribution: str, load: Callable[[], object]) -> None:
        # One that fails may be somebody's house rule, so it is never skipped in silence.
        try:
            unique = f"{name} ({distribution})" if self._manager.has_plugin(name) else name
            self._register(load(), unique, distribution)
        except (Exception, SystemExit) as error:
            raise ConfigurationError(
                f"the plugin {name!r} from {distribution} is broken: {describe(error)}. "
                f"To run without it, set {DISABLE}={name}"
            ) from error
        self._always_on.add(unique)

    def _add_unpackaged(self, plugin: object) -> None:
        try:
            module = importlib.import_module(plugin) if isinstance(plugin, str) else plugin
            name = getattr(module, "__name__", type(module).__name__)
            if self._manager.is_registered(module):
                self._always_on.discard(self._manager.get_name(module) or "")
            else:
                unique = f"{name} ({id(module):x})" if self._manager.has_plugin(name) else name
                self._register(module, unique, name)
        except Exception as error:
            raise ConfigurationError(f"plugins: {plugin!r}: {describe(error)}") from error

    def _register(self, module: object, name: str, distribution: str) -> None:
        self._manager.register(module, name)
        self._manager.check_pending()
        implemented = {
            caller.name: each
            for caller in self._manager.get_hookcallers(module) or ()
            for each in caller.get_hookimpls()
            if each.plugin is module
        }
        if not implemented:
            raise ValueError("it has no @hookimpl function")
        if any(each.wrapper or each.hookwrapper for each in implemented.values()):
            raise ValueError("hook wrappers are not supported")
        for kind in _KINDS:
            if hook := implemented.get(f"register_{kind}s"):
                hook.function(self._registrar(kind, distribution))

    def _registrar(self, kind: Kind, distribution: str) -> Callable[[str, object], None]:
        def register(name: str, factory: object) -> None:
            self.available.append(Plugin(kind, name, distribution, lambda: factory))

        return register


def _arguments(signature: Signature, options: object, place: str) -> dict[str, Any]:
    if options is None:
        raise ConfigurationError(f"{place}: has no value. Give true, false or its options.")
    if isinstance(options, Mapping):
        return signature.check(place, (), options)
    return signature.check(place, () if options is True else (options,), {})


def list_plugins(plugins: Iterable[object] = ()) -> list[Plugin]:
    """Every stopper and observer that can be named. None is imported until it is loaded."""
    return sorted(Registry(plugins).available, key=lambda each: (each.kind != "stopper", each.name))
