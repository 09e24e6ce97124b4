"""The command line of `exec`. The rest is imported when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from gepa_stoppers_cli.commands import Stops, exit_with

app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.command(
    "exec",
    context_settings={"allow_interspersed_args": False},
    epilog="Exit status: the command's own, 124 if a limit ended it, 75 if it was interrupted.",
)
def exec_(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="What to run.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with [stop], [observe] or [meter].")
    ] = None,
    stops: Stops = None,
    run_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the budget and the replies here, for a rerun."),
    ] = None,
    no_reuse: Annotated[
        bool, typer.Option("--no-reuse", help="Keep only the budget: store and reuse no reply.")
    ] = False,
    forget: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help="Drop the last N kept replies, to ask for them again."
        ),
    ] = 0,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="HOST", help="Another host of models. May be repeated."),
    ] = None,
    no_intercept: Annotated[
        bool, typer.Option("--no-intercept", help="Be no HTTPS proxy: set only base URLs.")
    ] = False,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write the summary here too.")
    ] = None,
    progress: Annotated[
        bool, typer.Option("--progress", help="Show the spend on stderr as it grows.")
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label", metavar="KEY=VALUE", help="Put on each call's record. May be repeated."
        ),
    ] = None,
    prices: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[MODEL=]IN,OUT",
            help="US dollars per million input and output tokens. May be repeated.",
        ),
    ] = None,
    max_output_tokens: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The cap for a request that has none."),
    ] = None,
    allow_unbounded: Annotated[
        bool,
        typer.Option("--allow-unbounded", help="Send calls whose cost has no bound."),
    ] = False,
) -> None:
    """Run any command, and govern its model calls."""

    def run() -> int:
        from . import _options, _running

        flags = _options.Flags(
            policy=policy,
            stops=stops or [],
            run_dir=run_dir,
            reuse=run_dir is not None and not no_reuse,
            forget=forget,
            intercept=not no_intercept,
            json_file=json_file,
            progress=progress,
            labels=_options.labels_of(labels or []),
            meter=_options.meter_options(prices or [], max_output_tokens, allow_unbounded, hosts),
        )
        return _running.run(command or [], flags)

    exit_with(run)
