"""Inputs that `nox -s stress -- fuzz` found."""

import json
import math
from pathlib import Path

import pytest

from gepa_stoppers import ConfigurationError, JournalError, Supervisor, build_policy, read_run
from tests.core.checksums import with_checksums

SAMPLE = Path(__file__).parent / "fixtures" / "v3" / "journal.jsonl"


def write_changed(folder, kind, change):
    """The sample, with its last fact of this kind changed. Gives that line's number."""
    facts = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    place = max(place for place, fact in enumerate(facts) if fact["type"] == kind)
    facts[place] |= change
    (folder / "journal.jsonl").write_bytes(with_checksums(facts))
    return place + 1


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("header", {"components": {}}),
        ("stop", {"stopped_by": ["x"]}),
        ("start", {"at": 0}),
        ("iteration", {"record": {"iteration_number": 1, "parent_ids": [], "accepted": {}}}),
        ("start", {"t": math.nan}),
        ("work", {"type": "unknown", "t": "x"}),
        ("work", {"evaluations": 10**400}),
        ("ranked", {"components": {"a": []}}),
        ("iteration", {"record": {"iteration_number": "7", "parent_ids": []}}),
    ],
)
def test_a_field_of_the_wrong_type_is_damage_despite_its_checksum(tmp_path, kind, change):
    line = write_changed(tmp_path, kind, change)
    with pytest.raises(JournalError, match=f"line {line} is damaged"):
        read_run(tmp_path)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("stop", {"reason": "x"}),
        ("start", {"at": "x"}),
        ("ranked", {"components": {}}),
        ("iteration", {"record": {"iteration_number": 99, "parent_ids": []}}),
        ("baseline", {"type": "heartbeat"}),
    ],
)
def test_so_are_facts_that_do_not_fit_together(tmp_path, kind, change):
    write_changed(tmp_path, kind, change)
    with pytest.raises(JournalError, match="is damaged"):
        read_run(tmp_path)


def test_a_field_from_a_later_release_is_not_damage(tmp_path):
    write_changed(tmp_path, "start", {"host": ["any"]})
    assert read_run(tmp_path).result == read_run(SAMPLE.parent).result


@pytest.mark.parametrize("path", ["~nobody-at-all/stop", "~\0"])
def test_a_path_in_no_ones_home_is_refused(path):
    with pytest.raises(ConfigurationError, match=r"stop\.file: the ~ in a path names no home"):
        build_policy({"file": path})


def test_so_is_a_house_file_there(monkeypatch):
    monkeypatch.setenv("GEPA_STOPPERS_HOUSE", "~nobody-at-all/house.toml")
    with pytest.raises(ConfigurationError, match="GEPA_STOPPERS_HOUSE: the ~"), Supervisor():
        pass
