"""The flags of `exec`, checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gepa_stoppers import ConfigurationError
from gepa_stoppers_meter import OptionNames, Options

NAMES = OptionNames("--prices MODEL=IN,OUT", "--max-output-tokens", "--allow-unbounded")


@dataclass(frozen=True, kw_only=True)
class Flags:
    policy: Path | None
    stops: Sequence[str]
    run_dir: Path | None
    reuse: bool
    forget: int
    intercept: bool
    json_file: Path | None
    progress: bool
    labels: Mapping[str, str]
    meter: Options

    def __post_init__(self) -> None:
        if self.forget and not self.reuse:
            raise ConfigurationError("--forget needs the kept replies of a --run-dir")
        if self.meter.hosts and not self.intercept:
            raise ConfigurationError("--host has no effect with --no-intercept")


def meter_options(
    prices: Sequence[str], cap: int | None, allow_unbounded: bool, hosts: list[str] | None
) -> Options:
    """What no flag gives is left to the policy file."""
    by_model: dict[str, dict[str, float]] = {}
    for flag in prices:
        model, _, rates = flag.rpartition("=")
        if model.strip() in by_model:
            raise ConfigurationError(f"--prices: {model or 'the default'} is given twice")
        by_model[model.strip()] = _rates(rates)
    given = {**by_model.pop("", {}), **by_model} or None
    return Options(
        prices=given, max_output_tokens=cap, allow_unbounded=allow_unbounded or None, hosts=hosts
    )


def labels_of(flags: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for flag in flags:
        name, equals, value = flag.partition("=")
        if not (name and equals):
            raise ConfigurationError(f"--label: give KEY=VALUE, such as team=search, not {flag!r}")
        if name in labels:
            raise ConfigurationError(f"--label: {name} is given twice")
        labels[name] = value
    return labels


def _rates(text: str) -> dict[str, float]:
    try:
        numbers = [float(each) for each in text.split(",")]
    except ValueError:
        numbers = []
    if not 2 <= len(numbers) <= 4:
        raise ConfigurationError(
            "--prices: give [MODEL=]IN,OUT[,CACHE_READ[,CACHE_WRITE]] in US dollars per million "
            f"tokens, such as my-model=0.15,0.6, not {text!r}"
        )
    return dict(zip(("input", "output", "cache_read", "cache_write"), numbers, strict=False))
