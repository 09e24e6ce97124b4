"""What it costs to import the library, start the command and find a plugin."""

import subprocess
import sys
import sysconfig
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from ..engines import ADK, OURS
from ..measuring import isolated, median_run
from ..table import CONTESTANTS, Row, duration

_TIMED_IMPORT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
_INSTALLED = 200
_NAMED = ("extra_7", "extra_150")


def imports(options: Namespace) -> Iterator[Row]:
    seconds = {name: _import_seconds(name.replace("-", "_")) for name in CONTESTANTS}
    ratio = seconds[OURS] / seconds[ADK]
    figures = {name: duration(each) for name, each in seconds.items()}
    yield Row("Import", figures, f"{ratio:.3f} of gepa-adk's", "at most 0.1", ratio <= 0.1)

    # The engine and pydantic load on first use, so this is what an evolution really waits for.
    whole = _import_seconds("gepa_stoppers_limits; from gepa_stoppers import evolve")
    yield Row(
        "Import, with the engine and the limits plugin",
        {OURS: duration(whole)},
        f"{whole / seconds[ADK]:.3f} of gepa-adk's",
    )

    _help_seconds()
    to_help = median_run(_help_seconds)
    ratio = to_help / seconds[ADK]
    yield Row(
        "`gepa-stoppers --help`, with the interpreter's start",
        {OURS: duration(to_help)},
        f"{ratio:.3f} of gepa-adk's import",
        "at most 0.125",
        ratio <= 0.125,
    )


def many_plugins(options: Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_INSTALLED):
            _install_plugin(Path(folder), f"extra_{number}")
        seconds, imported = isolated(_build_policy, folder)
    yield Row(
        f"Building a policy that names {len(_NAMED)} of {_INSTALLED} installed plugins",
        {OURS: f"{len(imported)} imported, {duration(seconds)}"},
        target="only those named",
        met=imported == set(_NAMED),
    )


def _import_seconds(module: str) -> float:
    def once() -> float:
        return float(subprocess.check_output([sys.executable, "-c", _TIMED_IMPORT.format(module)]))

    once()  # The first import writes the bytecode.
    return median_run(once)


def _help_seconds() -> float:
    command = Path(sysconfig.get_path("scripts"), "gepa-stoppers")
    started = time.perf_counter()
    subprocess.check_output([command, "--help"])
    return time.perf_counter() - started


def _install_plugin(site: Path, name: str) -> None:
    (site / f"{name}.py").write_text("def never():\n    return lambda state: False\n")
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[gepa_stoppers.stoppers]\n{name} = {name}:never\n")


def _build_policy(site: str) -> tuple[float, set[str]]:
    sys.path.append(site)
    from gepa_stoppers import build_policy

    started = time.perf_counter()
    build_policy(list(_NAMED))
    seconds = time.perf_counter() - started
    return seconds, {module for module in sys.modules if module.startswith("extra_")}
