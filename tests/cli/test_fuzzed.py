"""Inputs that `nox -s stress -- fuzz` found."""

import pytest

from gepa_stoppers_cli._input.datasets import load_dataset
from gepa_stoppers_cli._input.documents import parse_yaml


@pytest.mark.parametrize("name", ["data.csv", "data.tsv"])
@pytest.mark.parametrize("mark", ";|")
def test_the_texts_of_one_column_keep_a_separator_that_ends_them(tmp_path, name, mark):
    texts = [f"x = 1{mark}", f"return x{mark}", "done"]
    (path := tmp_path / name).write_text("\n".join(["source code", *texts]))
    assert load_dataset(path) == [{"source code": text} for text in texts]


def test_the_name_of_one_column_is_not_taken_for_a_title(tmp_path):
    (path := tmp_path / "data.csv").write_text("input\na;b\nc;d\n")
    assert load_dataset(path) == [{"input": "a;b"}, {"input": "c;d"}]


@pytest.mark.parametrize("rest", ["---\na: 1", "---", "%YAML 1.3\n---"])
def test_an_unknown_version_of_yaml_is_refused(rest):
    with pytest.raises(ValueError, match="YAML"):
        parse_yaml(f"%YAML 1.3\n{rest}")
