import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from .guards import AGENTBUDGET, SHEKEL
from .rows import (
    agent_runs,
    banking77,
    budget,
    concurrency,
    cpu,
    held_out,
    journal,
    kills,
    meter,
    proxies,
    recorded_calls,
    scale,
    search,
    search_time,
    startup,
    stopping,
    tool_loop,
)
from .table import CONTESTANTS, heading

ROWS = {
    "cap": budget.overshoot,
    "kill": kills.paid_twice,
    "stop": stopping.beside_peers,
    "hangs": stopping.everywhere,
    "cpu-journal": cpu.on_disk,
    "cpu-memory": cpu.in_memory,
    "cpu-growth": cpu.growth,
    "tool-loop": tool_loop.growth,
    "journal": journal.size_and_resume,
    "wall-time": concurrency.wall_time,
    "idle": scale.idle_loops,
    "waiting": scale.waiting_calls,
    "memory": scale.memory,
    "overspend": meter.overshoot,
    "agent-runs": agent_runs.finished,
    "sharing": agent_runs.sharing,
    "recorded-calls": recorded_calls.faults,
    "call-time": meter.latency,
    "proxies": proxies.latency,
    "streams": meter.streams,
    "exec-memory": meter.memory,
    "banking77": banking77.scores,
    "search": search.beside_gepa,
    "search-parts": search.worth_of_parts,
    "search-time": search_time.to_gepas_score,
    "interval": held_out.intervals,
    "import": startup.imports,
    "plugins": startup.many_plugins,
}
FOLDERS = {
    "agent-calls": ("calls.json", ", for the rows agent-runs and sharing"),
    "banking77": ("task.py", ", train.csv, val.csv and test.csv, for the row of this name"),
    "recorded-calls": ("calls.jsonl.xz", ", for the row of this name"),
    "tasks": ("tasks.py", ", with more tasks for the search rows"),
}
"""Data that is not in this project. A row that needs it is not measured without it."""


def main() -> None:
    options = _parse_arguments()
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Else gepa-adk's import goes online.
    peers = ", ".join(f"{name} {version(name)}" for name in (*CONTESTANTS[1:], SHEKEL, AGENTBUDGET))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, beside {peers}.")
    if options.quick:
        print("Quick mode: the sizes are smaller than those that the targets are set for.")
    print(f"\n{heading()}")
    for name in options.rows or ROWS:
        for row in ROWS[name](options):
            print(row, flush=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "nox -s bench --", description="Measure gepa-stoppers beside its peers. Prints Markdown."
    )
    parser.add_argument("rows", nargs="*", help=f"by default all of: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that rows run")
    for name, (file, purpose) in FOLDERS.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER", help=f"holds {file}{purpose}")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]!r}. Choose from {', '.join(ROWS)}")
    for name, (file, _) in FOLDERS.items():
        if (folder := getattr(options, name.replace("-", "_"))) and not (folder / file).is_file():
            parser.error(f"{folder} has no {file}")
    return options


if __name__ == "__main__":
    main()
