import json
import tomllib

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from tests.cli.helpers import run_process
from tests.samples import ROOT, samples

PARSERS = {"toml": tomllib.loads, "yaml": YAML(typ="safe").load}


def documented():
    """Every TOML and YAML sample and file, but for Python projects and Kubernetes objects."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *ROOT.glob("plugins/*/README.md")]
    texts = [(a.language, a.text) for page in pages for a in samples(page) if a.language in PARSERS]
    files = [*(ROOT / "docs").rglob("*.toml"), *ROOT.glob("plugins/cli/src/**/run.toml")]
    texts += [("toml", file.read_text()) for file in files]
    documents = [PARSERS[language](text) for language, text in texts if "apiVersion" not in text]
    for file in ROOT.glob("plugins/k8s/manifests/*.yaml"):
        for manifest in YAML(typ="safe").load_all(file.read_text()):
            data = manifest.get("data") or {}
            documents += [tomllib.loads(text) for key, text in data.items() if ".toml" in key]
    # An editor takes a TOML date as text.
    return [json.loads(json.dumps(a, default=str)) for a in documents if "project" not in a]


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json.loads(run_process("schema").out))


def test_the_command_prints_a_valid_schema(validator):
    Draft202012Validator.check_schema(validator.schema)


def test_every_file_in_the_docs_is_valid(validator):
    documents = documented()
    errors = {error.message for each in documents for error in validator.iter_errors(each)}
    assert len(documents) > 10
    # That is the plugin which its guide writes, and it is not installed here.
    assert all("low_yield" in message for message in errors), errors


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("max_cost = 5", True),
        ('stop = ["signal", { all = [{ plateau = 3 }, { timeout = "1h" }] }]', True),
        ('[stop]\nsignal = ["SIGUSR1", 15]\ntimeout = { seconds = 5 }\nmax_cost = false', True),
        ('trainset = "a.csv"\nmeter = true', True),
        ('max_cost = 5\n[meter]\nlost_calls = "worst_case"', True),
        ("strict = true\n[meter.prices]\nours = { input = 1, output = 4 }", True),
        ("[meter]\nmax_output_tokens = 100", True),
        ("[meter]\nmax_output_tokens = 0", False),
        ('max_cost = 5\n[meter]\nlost_calls = "never"', False),
        ("[stop]\nmax_cost = 5\n[meter]\nprice = 1", False),
        ("[stop.meter]\nmax_output_tokens = 100", False),
        ("max_cots = 5", False),
        ("[stop]\nmax_cots = 5", False),
        ('stop = ["signl"]', False),
        ("[stop]\nall = [{ plateu = 3 }]", False),
        ("[stop]\ntimeout = { secs = 5 }", False),
        ("[stop]\ntimeout = true", False),
        ('[stop]\nmax_cost = "5"', False),
        ("[observe]\nmax_cost = 5", False),
        ('trainset = "a.csv"\n[evolution]\nserch = "gepa"', False),
        ('trainset = "a.csv"\nvalste = "b.csv"', False),
    ],
)
def test_what_an_editor_would_underline(validator, text, is_valid):
    assert validator.is_valid(tomllib.loads(text)) == is_valid
