"""Loads the task that a run file names, and asks it what the model sees of an example."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path
from types import ModuleType
from typing import Any

from gepa_stoppers import ConfigurationError, fingerprint, how_to_install

from .._exit import locate
from .._formatting import suggest
from .paths import where_it_belongs

_EXTRAS = {
    f"gepa_stoppers_{name}": name for name in ("bridges", "k8s", "llm", "redis", "telemetry")
}


def load_task(table: object) -> Any:
    """The task that `use` names, or that the factory which it names makes from the other keys."""
    arguments = dict(table) if isinstance(table, Mapping) else {"use": table}
    use = arguments.pop("use", None)
    module, name = _find(use, "task.use")
    found = getattr(module, name)
    is_agent = module.__name__ == "gepa_stoppers_llm"
    if is_agent and isinstance(scorer := arguments.get("scorer"), str) and ":" in scorer:
        arguments["scorer"] = getattr(*_find(scorer, "task.scorer"))
    if not callable(found) or (hasattr(found, "components") and not isinstance(found, type)):
        if arguments:
            keys = ", ".join(map(str, arguments))
            problem = f"task: {name} is not a factory, so it cannot take {keys}."
            hints = filter(None, map(where_it_belongs, arguments))
            raise ConfigurationError(" ".join([problem, *hints]))
        return found
    with _as_task_error(use, getattr(module, "__file__", None)):
        _check_arguments(found, name, arguments)
        if (task := found(**arguments)) is None:
            raise ConfigurationError("the factory returned None. It should return the task.")
        return task


def inputs_of(task: object, examples: Iterable[object]) -> list[str]:
    """A hash for each example, which is the same for two if the model would see the same."""
    input_of = getattr(task, "input_of", lambda example: example)
    return [fingerprint(input_of(example)) for example in examples]


def scorer_rows(task: object) -> list[tuple[str, str]]:
    """A row that names its scorer, if its `depends_on` does. Call `preflight` first."""
    depends_on = getattr(task, "depends_on", None)
    name = depends_on.get("scorer") if isinstance(depends_on, Mapping) else None
    return [("Scorer", name)] if isinstance(name, str) else []


def _find(reference: object, place: str) -> tuple[ModuleType, str]:
    """The module that a reference names, and the name of one of its members."""
    source, _, name = (reference if isinstance(reference, str) else "").strip().rpartition(":")
    if not (source and name):
        raise ConfigurationError(f'{place}: should be "FILE.py:NAME" or "MODULE:NAME"')
    is_file = source.lower().endswith(".py")
    module = _import_file(source, place) if is_file else _import_module(source)
    if not hasattr(module, name):
        hint = suggest(name, [each for each in dir(module) if not each.startswith("_")])
        raise ConfigurationError(f"{place}: {source} has no {name!r}. {hint}")
    return module, name


def _import_file(source: str, place: str) -> ModuleType:
    path = Path(expanduser(source)).absolute()
    if not path.is_file():
        raise ConfigurationError(f"{place}: there is no file {path}")
    # Under its own name where that is free, so that its siblings and pickle find the same module.
    name = f"{path.stem}_of_run" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ConfigurationError(f"{place}: Python cannot import {path}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    with _as_task_error(source, str(path)):
        spec.loader.exec_module(module)
    return module


def _import_module(source: str) -> ModuleType:
    with _as_task_error(source, None):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if error.name in _EXTRAS or not f"{source}.".startswith(f"{error.name}."):
                raise
            raise ConfigurationError("no such module is installed or beside the run file") from None


def _check_arguments(factory: Any, name: str, arguments: dict[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
    except NameError:  # Python 3.14 evaluates annotations here. The call will check its arguments.
        return
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    for key in arguments:
        if key not in signature.parameters and not takes_any:
            hint = where_it_belongs(key) or suggest(key, signature.parameters)
            raise ConfigurationError(f"{name} takes no {key!r}. {hint}")
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ConfigurationError(str(error)) from None


@contextmanager
def _as_task_error(what: object, file: str | None) -> Iterator[None]:
    try:
        yield
    except ConfigurationError as error:
        raise ConfigurationError(f"task: {what}: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
            raise ConfigurationError(f"task: {what} needs {_to_install(error.name)}") from None
        raise ConfigurationError(f"task: {what} raised {locate(error, file)}") from error


def _to_install(module: str) -> str:
    advice = how_to_install(_EXTRAS[module])
    if _EXTRAS[module] == "llm":
        advice += ". The extras openai, anthropic and google have it too, with a provider's client."
    return advice
