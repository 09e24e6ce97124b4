"""The commands that plugins add, through the entry point group `gepa_stoppers.commands`."""

from __future__ import annotations

from typing import Any

import typer
from typer.core import TyperGroup

from ._exit import Status

_GROUP = "commands"


class WithPlugins(TyperGroup):
    """A plugin is imported only for its own command, or for `--help`. It replaces no command."""

    def list_commands(self, ctx: Any) -> list[str]:
        from gepa_stoppers import entry_points

        own = super().list_commands(ctx)
        return [*own, *sorted(entry_points(_GROUP).keys() - own)]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from gepa_stoppers import ConfigurationError, entry_points, load_entry_point

        sources = " and ".join(each.distribution for each in entry_points(_GROUP).get(cmd_name, ()))
        if command := super().get_command(ctx, cmd_name):
            if sources:
                _note(f"Warning: {cmd_name} is built in, so the one from {sources} is not used.")
            return command
        if not sources:
            return None
        try:
            command = typer.main.get_command(load_entry_point(_GROUP, cmd_name))
        except ConfigurationError as error:
            command = _unusable(str(error))
        except Exception:
            command = _unusable(f"{cmd_name!r}, from {sources}, is not a Typer app with a command")
        command.name = cmd_name
        return command


def _unusable(problem: str) -> Any:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    anything = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(
        help="It could not be loaded. Run it to see why.",
        context_settings=anything,
        add_help_option=False,
    )
    def refuse() -> None:
        _note(f"Error: {problem}", "red")
        raise typer.Exit(Status.BAD_INPUT)

    return typer.main.get_command(app)


def _note(text: str, style: str = "yellow") -> None:
    from ._terminal import note

    note(text, style)
