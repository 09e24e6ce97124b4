import re

import pytest

from gepa_stoppers import EvolutionConfig, list_plugins
from tests.samples import ROOT, run_samples

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


@pytest.mark.parametrize(
    "page",
    [
        "policies",
        "stoppers",
        "evolution",
        "search",
        "testset",
        "estimate",
        "supervisor",
        "resume",
        "plugins",
    ],
)
def test_a_pages_samples_pass_their_own_assertions(page, tmp_path):
    run_samples(f"docs/{page}.md", tmp_path)
    assert "assert " in (tmp_path / "samples_of_page.py").read_text()


def test_the_readmes_sample_prints_what_it_says(tmp_path):
    explanation, _ = run_samples("README.md", tmp_path).splitlines()
    assert f"# {explanation}" in MANUAL


def test_every_stopper_option_and_setting_is_in_the_manual():
    plugins = [each for each in list_plugins() if each.distribution.startswith("gepa-stoppers-")]
    options = {option.name for plugin in plugins for option in plugin.options()}
    names = {*(plugin.name for plugin in plugins), *options, *EvolutionConfig.model_fields}
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
