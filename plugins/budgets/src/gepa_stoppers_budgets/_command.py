"""The command line of `budget`. The rest is imported when it runs, which keeps `--help` quick."""

from typing import Annotated

import typer

from gepa_stoppers_cli.commands import exit_with

app = typer.Typer(
    help="Store a budget's limit, and see who has spent it.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="As the `budget` stopper names it.")]
Url = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help="The store. By default $REDIS_URL, or the local file."
    ),
]
Local = Annotated[bool, typer.Option("--local", help="Use the local file, whatever $REDIS_URL is.")]


@app.command("set")
def set_(
    name: Name,
    cost: Annotated[str | None, typer.Option(metavar="DOLLARS")] = None,
    tokens: Annotated[str | None, typer.Option(metavar="N")] = None,
    evaluations: Annotated[str | None, typer.Option(metavar="N")] = None,
    period: Annotated[
        str | None, typer.Option(metavar="hour|day|week|month", help="In UTC.")
    ] = None,
    url: Url = None,
    local: Local = False,
) -> None:
    """Store a limit, which runs can only lower. What is not given stays, and `none` removes it.

    Runs that give `per` have it for each value of that label.
    """
    from . import _budget_command as budgets

    given = {"cost": cost, "tokens": tokens, "evaluations": evaluations, "period": period}
    exit_with(budgets.set_limit, name, given, url, local)


@app.command()
def show(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Show this one's use by label.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    url: Url = None,
    local: Local = False,
) -> None:
    """List the budgets, or show who has spent one in this period and the last."""
    from . import _budget_command as budgets

    exit_with(budgets.show, name, as_json, url, local)


@app.command()
def reset(
    name: Name,
    only: Annotated[
        str | None,
        typer.Option(metavar="LABEL=VALUE", help="Of a budget with `per`, reset just this part."),
    ] = None,
    url: Url = None,
    local: Local = False,
) -> None:
    """Count this period from zero again. The limit stays."""
    from . import _budget_command as budgets

    exit_with(budgets.reset, name, only, url, local)
