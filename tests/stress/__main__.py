import argparse
import importlib
import logging
import multiprocessing
import socket
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor

from .fuzz.running import fuzz
from .kills.soak import LOOPS, soak

Row = dict[str, int | str]
PARSERS = (
    "journal",
    "wire",
    "policies",
    "budgets",
    "hosts",
    "proxy",
    "tables",
    "examples",
    "scorers",
)


def main() -> int:
    options = _parse_arguments()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # An input may name any host.
        sys.exit("Run this with `nox -s stress`, which gives it a network of only loopback.")
    logging.disable()  # The workloads fail on purpose now and then, and each attempt would say so.
    failures = 0
    for number, row in enumerate(options.rows(options)):
        if number == 0:
            _print_row(row)
            _print_row("---" for _ in row)
        _print_row(f"{cell:,}" if isinstance(cell, int) else cell for cell in row.values())
        failures += row["Failures"]
    return 1 if failures else 0


def _kills(options: argparse.Namespace) -> Iterator[Row]:
    """The loops run side by side, since each spends much of its time waiting."""
    names, terms = options.only or LOOPS, (options.kills, options.seed, options.lose_lines)
    with ProcessPoolExecutor(len(names), multiprocessing.get_context("fork")) as pool:
        for row in [pool.submit(soak, name, *terms) for name in names]:
            yield row.result()


def _fuzz(options: argparse.Namespace) -> Iterator[Row]:
    for name in options.only or PARSERS:
        # Imported only now, since each import makes the forks of `kills` slower.
        target = importlib.import_module(f".fuzz.{name}", __package__).try_one
        yield {"Parser": name, **fuzz(target, options.seconds, options.seed)}


def _print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "nox -s stress --", description="Look for faults, at length. Prints a Markdown table."
    )
    commands = parser.add_subparsers(required=True)

    kills = commands.add_parser("kills", help="kill runs at random moments, and resume them")
    kills.set_defaults(rows=_kills)
    kills.add_argument("--only", action="append", choices=LOOPS, help="may be repeated")
    kills.add_argument("--kills", type=int, default=10_000, help="over all the loops")
    kills.add_argument("--seed", type=int, default=0, help="of each loop's first run")
    kills.add_argument(
        "--lose-lines",
        type=int,
        default=0,
        metavar="N",
        help="delete the journal's last lines after each kill, to see that the checks can fail",
    )

    fuzzing = commands.add_parser("fuzz", help="give the parsers mutations of valid input")
    fuzzing.set_defaults(rows=_fuzz)
    fuzzing.add_argument("--only", action="append", choices=PARSERS, help="may be repeated")
    fuzzing.add_argument("--seconds", type=float, default=120, help="of CPU each; 0 is one input")
    fuzzing.add_argument("--seed", type=int, default=0, help="of each parser's first input")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
