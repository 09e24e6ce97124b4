"""Says how an attempt went: on stderr, in a JSON file, and in a GitHub job's summary."""

from __future__ import annotations

import contextlib
import html
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gepa_stoppers import ConfigurationError, Result, StopReason
from gepa_stoppers_cli.commands import as_dict, dollars, note, summarize
from gepa_stoppers_meter.proxying import Account

_MUCH_DATA = 32_000
"""Bytes. That is a few dozen small calls, and more than fetching a page or a package sends."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    result: Result
    exit_status: int
    command_status: int | None
    """If it exited by itself."""
    is_at_a_limit: bool
    """Whether a budget or a clock stopped it, and not a person or what the calls showed."""
    account: Account
    sent_elsewhere: Mapping[str, int]
    run_dir: Path | None
    kept_before: int
    kept_now: int

    def tell(self, json_file: Path | None) -> None:
        account, advice = self.account, list(self._advice())
        by_model = [(it, use, it not in account.unpriced) for it, use in account.spend.items()]
        by_model.sort(key=lambda row: -row[1].cost)
        rows = summarize(self.result, by_model, account.reused, self._rows())
        for line in advice:
            note(line)
        if json_file is not None:
            _write(json_file, _mode(json_file), f"{json.dumps(self._as_json(), indent=2)}\n")
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            _write(Path(path), "a", _as_markdown(rows, advice))

    @property
    def _other_hosts(self) -> dict[str, int]:
        most_first = sorted(self.sent_elsewhere.items(), key=lambda each: -each[1])
        return {host: size for host, size in most_first if size >= _MUCH_DATA}

    def _rows(self) -> Iterator[tuple[str, str]]:
        account = self.account
        if self.kept_before and account.spend and not account.reused:
            yield (
                "Reused",
                f"nothing: these were new requests, and not the {self.kept_before:,} kept",
            )
        if (used := account.on_subscription).tokens:
            said = f"{dollars(used.cost)} of this attempt is a list price, and not a bill"
            yield "Subscription", f"{said}: those calls were made on a login"
        for place, (host, size) in enumerate(self._other_hosts.items()):
            yield "" if place else "Not counted", f"{host}: {size / 1000:,.0f} kB sent"

    def _advice(self) -> Iterator[str]:
        if self._other_hosts:
            yield "If one of those hosts serves a model, name it with --host so that limits see it."
        if self.run_dir is None:
            return
        if self.command_status == 0 and self.account.reused and not self.account.spend:
            yield "Every answer was an old one. For new ones, give --no-reuse or another --run-dir."
        if self.command_status is None:
            yield f"The run is kept in {self.run_dir}.{self._way_on()}"
        elif self.command_status and self.kept_now:
            yield (
                "A rerun gets the same replies. If the last one made the command fail, add "
                "--forget 1 to ask for that one again."
            )

    def _way_on(self) -> str:
        if self.result.interrupted:
            return " To go on, run the same command."
        if self.result.stop_reason is StopReason.ERROR:
            return " To go on, mend that and run it again."
        return " To go on, raise the limit and run it again." if self.is_at_a_limit else ""

    def _as_json(self) -> dict[str, object]:
        account = self.account
        models = {
            name: {
                "calls": used.evaluations,
                "tokens": used.tokens,
                "cost": None if name in account.unpriced else used.cost,
            }
            for name, used in account.spend.items()
        }
        return as_dict(self.result) | {
            "exit_status": self.exit_status,
            "command_status": self.command_status,
            "models": models,
            "reused": account.reused,
            "subscription_cost": account.on_subscription.cost,
            "other_hosts": self._other_hosts,
        }


def clear(json_file: Path, run_dir: Path | None) -> None:
    """Before anything is spent. An earlier attempt's summary must not pass for this one's."""
    if run_dir and not run_dir.exists() and json_file.parent.resolve() == run_dir.resolve():
        return  # The run makes that folder.
    try:
        json_file.open(_mode(json_file)).close()
    except OSError as error:
        raise ConfigurationError(f"--json: cannot write {json_file}: {error.strerror}") from None


def _mode(json_file: Path) -> str:
    """`/dev/stdout` may lead to a file that also has the command's output."""
    with contextlib.suppress(OSError):
        if any(os.path.samestat(json_file.stat(), os.fstat(stream)) for stream in (1, 2)):
            return "a"
    return "w"


def _as_markdown(rows: list[tuple[str, str]], advice: list[str]) -> str:
    """One block of HTML, inside which a name that a server or a command chose is only text."""

    def text(words: str) -> str:
        return html.escape(" ".join(words.split()))

    cells = "".join(f'<tr><th align="left">{text(a)}</th><td>{text(b)}</td></tr>' for a, b in rows)
    notes = "".join(f"<p>{text(line)}</p>" for line in advice)
    return f"\n### gepa-stoppers exec\n\n<table>{cells}</table>{notes}\n\n"


def _write(path: Path, mode: str, text: str) -> None:
    try:
        with path.open(mode, encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError as error:
        note(f"Cannot write {path}: {error.strerror}")
