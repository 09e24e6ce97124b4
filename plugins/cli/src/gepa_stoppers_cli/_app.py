"""The command line. A command imports what it needs as it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from ._exit import exit_with
from ._plugin_commands import WithPlugins

app = typer.Typer(
    cls=WithPlugins,
    help="Evolve prompts, or run any command, under a policy that decides when the run ends.",
    epilog="Exit status: 0 finished, 1 failed, 2 bad input, 75 interrupted and resumable.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A run file: TOML, YAML or JSON.")]
Recorded = Annotated[
    Path,
    typer.Argument(metavar="RUN_DIR|FILE", help="The folder with the journal, or the run file."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Stops = Annotated[
    list[str] | None,
    typer.Option(
        "--stop",
        metavar="NAME=VALUE",
        help="Add a stopper, or replace the file's of that name. May be repeated.",
    ),
]
Sets = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting of the file, as in max_iterations=200. May be repeated.",
    ),
]


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    app(prog_name="gepa-stoppers")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("gepa-stoppers", version("gepa-stoppers-cli"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(
        "gepa-stoppers-demo"
    ),
) -> None:
    """Write a starter project and run it, with no model or key."""
    from ._commands.starters import run_demo

    exit_with(run_demo, folder)


@app.command()
def run(file: File, stops: Stops = None, sets: Sets = None, as_json: AsJson = False) -> None:
    """Run an evolution, or resume it from its run_dir."""
    from ._commands.run import run_evolution

    exit_with(run_evolution, file, stops or [], sets or [], as_json)


@app.command()
def check(file: File, stops: Stops = None, sets: Sets = None) -> None:
    """Validate a run file and show its policy and an estimate, spending nothing."""
    from ._commands.check import check_run_file

    exit_with(check_run_file, file, stops or [], sets or [])


@app.command("eval")
def eval_(
    file: File,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="FILE", help="The examples, in place of the testset."),
    ] = None,
    texts: Annotated[
        list[Path] | None,
        typer.Option("--text", metavar="FILE", help="Another text to score. May be repeated."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--vs",
            metavar="KEY=VALUE",
            help="Score the last text again with this setting, as in task.model=NAME. "
            "May be repeated.",
        ),
    ] = None,
    stops: Stops = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Compare the seed, the best, other texts and other models, evolving nothing."""
    from ._commands.eval import evaluate

    flags = changes or [], stops or [], sets or []
    exit_with(evaluate, file, data, texts or [], *flags, as_json)


@app.command("list")
def list_(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Describe this one's options.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the installed stoppers and observers."""
    from ._commands.list import list_installed

    exit_with(list_installed, name, as_json)


@app.command()
def schema() -> None:
    """Print a JSON Schema for run and policy files, for editors."""
    from ._commands.schema import print_schema

    exit_with(print_schema)


@app.command()
def status(run: Recorded, as_json: AsJson = False) -> None:
    """Show where a run stands and its best text so far, or list a folder of runs."""
    from ._commands.recorded import show_status

    exit_with(show_status, run, as_json)


@app.command()
def calls(
    run: Recorded,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a run's model calls, with their tokens, cost and labels."""
    from ._commands.calls import list_calls

    exit_with(list_calls, run, as_csv, as_json)


@app.command()
def export(
    run: Recorded,
    component: Annotated[
        str | None, typer.Argument(metavar="[COMPONENT]", help="Needed if there are several.")
    ] = None,
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Even if the test shows it to be worse than the seed.")
    ] = False,
) -> None:
    """Print the best text exactly as it was scored, and nothing else."""
    from ._commands.recorded import export_best

    exit_with(export_best, run, component, anyway)


@app.command()
def stop(run: Recorded) -> None:
    """Ask a run in another process to finish."""
    from ._commands.recorded import stop_run

    exit_with(stop_run, run)


@app.command()
def replay(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN_DIR|FILE",
            help="The folder with the journal, or the run file, whose plugins may then be named.",
        ),
    ],
    stops: Annotated[
        list[str],
        typer.Option("--stop", metavar="NAME=VALUE", help="A stopper to try. May be repeated."),
    ],
    as_json: AsJson = False,
) -> None:
    """Show where another policy would have ended a run."""
    from ._commands.replay import replay_run

    exit_with(replay_run, run, stops, as_json)


@app.command()
def report(run: Recorded) -> None:
    """Write report.html, one offline page, in the run's folder."""
    from ._commands.recorded import make_report

    exit_with(make_report, run)


@app.command()
def new_plugin(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="The stopper's name in policies, such as low_yield."),
    ],
) -> None:
    """Write an installable plugin project, with tests."""
    from ._commands.starters import write_plugin

    exit_with(write_plugin, name)
