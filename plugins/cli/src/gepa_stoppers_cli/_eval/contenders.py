"""What `eval` compares, and on which examples. All of it is checked before anything is spent."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gepa_stoppers import (
    ConfigurationError,
    RecordedRun,
    ScoredPair,
    fingerprint,
    preflight,
    read_run,
    scored_pairs,
)

from .._formatting import counted, suggest
from .._input.datasets import load_dataset
from .._input.documents import parse_json, reading
from .._input.job import FORMAT_OF_RELEASE_0_1, Job
from .._input.run_file import holds_a_run, read_run_file
from .._input.tasks import inputs_of, load_task
from .._terminal import note
from .scoring import Contender, Scored


@dataclass(frozen=True)
class Request:
    """`eval`'s own arguments. They are read before loading the job changes the working folder."""

    edited_at: float
    """The last moment at which the run file's `task` may have changed."""
    data: Path | None
    texts: dict[str, Path]
    """Each `--text` file, by the name that it was given."""
    changes: dict[str, object]
    """For each `--vs` flag, the table that it gives."""


def read_request(
    file: Path,
    data: Path | None,
    texts: Sequence[Path],
    vs_flags: Sequence[str],
    set_flags: Sequence[str],
) -> Request:
    read_run_file(file, set_flags)  # So that a fault in these is not blamed on `--vs`.
    return Request(
        math.inf if any(map(_sets_the_task, set_flags)) else file.stat().st_mtime,
        data and data.absolute(),
        {str(path): path.absolute() for path in texts},
        {flag: _changed_table(file, set_flags, flag) for flag in vs_flags},
    )


def _changed_table(file: Path, set_flags: Sequence[str], flag: str) -> object:
    if not _sets_the_task(flag):
        raise ConfigurationError(
            "--vs: give a setting of the task, such as task.model=openai:gpt-4.1-mini"
        )
    try:
        return read_run_file(file, [*set_flags, flag])["task"]
    except ConfigurationError as error:
        raise ConfigurationError(str(error).replace("--set", "--vs", 1)) from None


def _sets_the_task(flag: str) -> bool:
    key, equals, _ = flag.partition("=")
    return bool(equals) and key.strip().split(".")[0] == "task"


@dataclass(frozen=True)
class Entry:
    """A text, and the task that is to score it."""

    name: str
    components: dict[str, str]
    task: Any
    table: object
    """The run file's `task`."""
    is_variant: bool = False
    """Whether `--vs` made it."""

    def keys(self, examples: Iterable[object]) -> list[str]:
        """What each example's score is kept under. A repeated example gets a key of its own."""
        scored_by = fingerprint(getattr(self.task, "depends_on", None) or self.table)
        own = fingerprint([scored_by, _as_scored(self.task, self.components)])
        scored = map(getattr(self.task, "score_key", lambda example: example), examples)
        return [fingerprint([own, *each]) for each in _numbered(map(fingerprint, scored))]


def prepare_comparison(job: Job, request: Request) -> tuple[list[Any], list[Contender]]:
    """The examples, and the contenders, with the scores that the evolution has paid for."""
    given = None if request.data is None else load_dataset(request.data, job.columns)
    if given is None and "testset" not in job.sets:
        raise ConfigurationError("the run file has no testset. Add one, or give --data FILE.")
    seed = Entry("seed", _components_of(job.task), job.task, job.settings["task"])
    run = _recorded(job)
    paid, mismatch = _paid_by_the_evolution(job, seed, run, request.edited_at)
    # A task may learn its labels from the examples, so it sees those that the evolution did.
    own = [each for examples in job.sets.values() for each in examples]
    config = job.config.model_copy(update={"run_dir": None})

    def prepare(task: Any) -> None:
        preflight(task, own, config=config)
        if given:
            getattr(task, "keep_scorer", lambda: None)()
            preflight(task, [*own, *given], config=config)

    prepare(job.task)

    entries = [seed]
    if run and run.best and run.best.components.keys() == seed.components.keys():
        entries.append(replace(seed, name="best", components=run.best.components))
    for name, path in request.texts.items():
        entries.append(replace(seed, name=name, components=_read(path, seed)))
    last = entries[-1]
    for flag, changed_table in request.changes.items():
        entries.append(entry := _changed(last, flag, changed_table))
        prepare(entry.task)

    examples = _examples(job, given)
    if mismatch:
        note(f"The evolution's own scores are not used: {mismatch}")
    contenders = []
    for it in entries:
        keys, settings = it.keys(examples), fingerprint(it.table)
        known = {} if it.is_variant else paid
        scores = {row: known[key] for row, key in enumerate(keys) if key in known}
        contenders.append(
            Contender(it.name, it.task, it.components, keys, settings, it.is_variant, scores)
        )
    return examples, contenders


def _recorded(job: Job) -> RecordedRun | None:
    run_dir = job.config.run_dir
    return read_run(run_dir) if run_dir and holds_a_run(run_dir) else None


def _paid_by_the_evolution(
    job: Job, seed: Entry, run: RecordedRun | None, edited_at: float
) -> tuple[dict[str, Scored], str | None]:
    """The evolution's scores by their keys, or else no scores and why they cannot be used."""
    if run is None or not run.attempts:
        return {}, None
    if run.format_version <= FORMAT_OF_RELEASE_0_1 and hasattr(job.task, "use_format"):
        return {}, "an earlier release made them, and may have scored in another way."
    if not getattr(job.task, "depends_on", None) and edited_at > run.attempts[0].timestamp():
        return {}, "the task's settings may have changed since, and it has no depends_on to tell."
    try:
        pairs = scored_pairs(job.task, **job.sets, config=job.config)
    except ConfigurationError as error:
        return {}, str(error).partition(" Restore the ")[0]
    by_text: dict[str, list[ScoredPair]] = {}
    for pair in pairs:
        by_text.setdefault(fingerprint(pair.components), []).append(pair)
    paid: dict[str, Scored] = {}
    for group in by_text.values():
        keys = replace(seed, components=group[0].components).keys(it.example for it in group)
        paid |= {key: Scored(it.score, it.cost) for key, it in zip(keys, group, strict=True)}
    return paid, None


def _examples(job: Job, given: list[Any] | None) -> list[Any]:
    """The testset is used as the test uses it: without what the search may have seen."""
    seen = set(inputs_of(job.task, [*job.sets["trainset"], *job.sets.get("valset", ())]))
    examples = given or job.sets["testset"]
    inputs = inputs_of(job.task, examples)
    unseen = [each for each, sent in zip(examples, inputs, strict=True) if sent not in seen]
    if overlap := len(examples) - len(unseen):
        shared = f"{counted(overlap, 'example')} that the trainset or the valset also has"
        if given:
            note(f"The data has {shared}, and so flatters an evolved text.")
        elif unseen:
            note(f"Leaving out {shared}.")
        else:
            raise ConfigurationError(f"testset: it has only {shared}")
    return given or unseen


def _read(path: Path, seed: Entry) -> dict[str, str]:
    """With several components, the file is a JSON object of those that differ from the seed."""
    with reading(path):
        content = path.read_text(encoding="utf-8-sig")
        if len(seed.components) == 1:
            texts: Any = dict.fromkeys(seed.components, content.removesuffix("\n"))
        elif not (
            path.suffix.lower() == ".json"
            and isinstance(texts := parse_json(content), dict)
            and all(isinstance(text, str) for text in texts.values())
        ):
            names = ", ".join(seed.components)
            raise ValueError(f"should be a .json file of texts by their component: {names}")
        for name in texts.keys() - seed.components.keys():
            raise ValueError(f"there is no component {name!r}. {suggest(name, seed.components)}")
    # What the task adds to a text is in `export`'s output already.
    sent = _as_scored(seed.task, seed.components)
    added = {name: sent[name].removeprefix(text) for name, text in seed.components.items()}
    return seed.components | {name: text.removesuffix(added[name]) for name, text in texts.items()}


def _changed(entry: Entry, flag: str, table: object) -> Entry:
    if table == entry.table:
        return replace(entry, name=flag)
    before = fingerprint(getattr(entry.task, "depends_on", None))
    task = load_task(table)
    if fingerprint(getattr(entry.task, "depends_on", None)) != before:
        raise ConfigurationError(
            f"--vs {flag}: making that task changed the first one too. "
            "Give each task a model of its own, in place of a global setting."
        )
    seed = _components_of(task)  # If the setting is the seed itself, that is the text to score.
    components = entry.components if seed == _components_of(entry.task) else seed
    return Entry(flag, components, task, table, is_variant=True)


def _components_of(task: object) -> dict[str, str]:
    """Empty for something that is no task, which `preflight` then explains."""
    return dict(getattr(task, "components", ()))


def _as_scored(task: Any, components: dict[str, str]) -> dict[str, str]:
    return dict(getattr(task, "as_scored", dict)(components))


def _numbered(values: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each value, and how often it has come before."""
    counts: Counter[str] = Counter()
    for value in values:
        yield value, counts[value]
        counts[value] += 1
