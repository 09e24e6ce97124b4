"""Which rows go to the trainset, the valset and the testset."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from gepa_stoppers_cli._input.splitting import split

SEES_THE_INPUT = SimpleNamespace(input_of=lambda example: example["input"])


def rows(count, label=lambda n: "ab"[n % 2], inputs=None):
    return [{"id": n, "input": n % (inputs or count), "expected": label(n)} for n in range(count)]


def sizes(sets):
    return [len(sets.get(name, ())) for name in ("trainset", "valset", "testset")]


@pytest.mark.parametrize(
    ("sets", "shares", "expected"),
    [
        ({"trainset": rows(49)}, None, [49, 0, 0]),
        ({"trainset": rows(50)}, None, [30, 10, 10]),
        ({"trainset": rows(2500)}, None, [1900, 200, 400]),
        ({"trainset": rows(50)}, False, [50, 0, 0]),
        ({"trainset": rows(50), "testset": rows(2)}, None, [50, 0, 2]),
        ({"trainset": rows(50, inputs=2)}, None, [50, 0, 0]),
        ({"trainset": rows(1000)}, {"val": 0.3}, [700, 300, 0]),
        ({"trainset": rows(50, label=str)}, None, [30, 10, 10]),
    ],
)
def test_only_a_lone_trainset_of_50_rows_is_split_by_default(sets, shares, expected):
    assert sizes(split(sets, shares, SEES_THE_INPUT)) == expected


def test_a_split_is_the_same_in_any_order_of_the_file_and_in_any_release():
    data = rows(100)
    sets = split({"trainset": data}, {"val": 0.2, "test": 0.1}, None)
    shuffled = {"trainset": random.Random(0).sample(data, 100)}
    again = split(shuffled, {"test": 0.1, "val": 0.2}, None)

    assert {name: sorted(each, key=data.index) for name, each in again.items()} == sets
    assert sorted((row for each in sets.values() for row in each), key=data.index) == data
    assert [row["id"] for row in sets["testset"]] == [6, 11, 14, 15, 26, 35, 57, 61, 66, 70]


def test_equal_inputs_stay_together():
    sets = split({"trainset": rows(120, inputs=40)}, None, SEES_THE_INPUT)
    inputs = [{row["input"] for row in each} for each in sets.values()]
    assert (sizes(sets), sum(map(len, inputs))) == ([72, 24, 24], 40)


def test_labels_are_spread_evenly_and_a_rare_one_is_in_each_set():
    data = rows(200, lambda n: "rare" if n < 3 else "lone" if n < 4 else "aaab"[n % 4])
    sets = split({"trainset": data}, None, SEES_THE_INPUT)
    counts = {name: Counter(row["expected"] for row in each) for name, each in sets.items()}
    assert [each["rare"] for each in counts.values()] == [1, 1, 1]
    for name in ("valset", "testset"):
        assert (counts[name]["a"], counts[name]["b"]) == pytest.approx((29.4, 9.8), abs=1)


@pytest.mark.parametrize("rows_each", [1, 2, 3, 4])
def test_rare_labels_together_get_their_share_of_each_set(rows_each):
    data = rows(200, lambda n: "common" if n < 128 else f"rare {(n - 128) // rows_each}")
    for each in split({"trainset": data}, None, SEES_THE_INPUT).values():
        common = sum(row["expected"] == "common" for row in each)
        assert common == pytest.approx(0.64 * len(each), abs=2)


def test_each_of_many_uneven_labels_is_in_each_set():
    labels = [label for label in range(77) for _ in range(35 + 2 * label)]
    sets = split({"trainset": rows(len(labels), labels.__getitem__)}, None, SEES_THE_INPUT)
    assert [len({row["expected"] for row in each}) for each in sets.values()] == [77] * 3
