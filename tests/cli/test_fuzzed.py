"""Inputs that `nox -s stress -- fuzz` found."""

import pytest

from gepa_stoppers_cli._input.datasets import load_dataset


@pytest.mark.parametrize("name", ["data.csv", "data.tsv"])
@pytest.mark.parametrize("mark", ";|")
def test_the_texts_of_one_column_keep_a_separator_that_ends_them(tmp_path, name, mark):
    texts = [f"x = 1{mark}", f"return x{mark}", "done"]
    (path := tmp_path / name).write_text("\n".join(["source code", *texts]))
    assert load_dataset(path) == [{"source code": text} for text in texts]
