import re
import types

import pytest
from genai_prices import Usage, calc_price
from pydantic_ai.models import infer_model_profile, known_model_names

from gepa_stoppers import (
    CallRefused,
    EvolutionConfig,
    ModelCall,
    Supervisor,
    list_plugins,
    run_sync,
)
from gepa_stoppers.testing import make_request
from tests.samples import ROOT, run_samples, samples

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES += sorted([*ROOT.glob("plugins/*/README.md"), *ROOT.glob("benchmarks/**/README.md")])
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


@pytest.mark.parametrize(
    "page", ["policies", "stoppers", "evolution", "supervisor", "resume", "plugins"]
)
def test_a_pages_samples_pass_their_own_assertions(page, tmp_path):
    run_samples(f"docs/{page}.md", tmp_path)
    assert "assert " in (tmp_path / "samples_of_page.py").read_text()


def test_the_readmes_sample_prints_what_it_says(tmp_path):
    explanation, _ = run_samples("README.md", tmp_path).splitlines()
    assert f"# {explanation}" in MANUAL


def test_the_readmes_plugin_has_ten_lines_that_work():
    [sample] = [each.text for each in samples("README.md") if each.title == "house_rules.py"]
    assert len(sample.splitlines()) <= 10
    exec(sample, vars(plugin := types.ModuleType("house_rules")))
    with Supervisor(plugins=[plugin]):
        run_sync(ModelCall().check(make_request(model="claude")))
        with pytest.raises(CallRefused):
            run_sync(ModelCall().check(make_request(model="another")))


def test_every_stopper_option_and_setting_is_in_the_manual():
    plugins = [each for each in list_plugins() if each.distribution.startswith("gepa-stoppers-")]
    options = {option.name for plugin in plugins for option in plugin.options()}
    names = {*(plugin.name for plugin in plugins), *options, *EvolutionConfig.model_fields}
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_contents_list_every_page():
    contents = (docs := ROOT / "docs").joinpath("README.md").read_text(encoding="utf-8")
    pages = {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")} - {"README.md"}
    assert {page for page in pages if f"]({page}" not in contents} == set()


def test_samples_name_only_current_models():
    files = [
        *PAGES,
        *ROOT.glob("benchmarks/real-model/*.toml"),
        *ROOT.glob("plugins/*/manifests/*"),
    ]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    providers = {"gpt": "openai", "claude": "anthropic", "gemini": "google"}
    names = set(re.findall(r"\b((gpt|claude|gemini)-[a-z0-9.-]*[a-z0-9])", text))
    assert len(names) >= 3
    for name, family in names:
        assert (full := f"{providers[family]}:{name}") in known_model_names()
        assert not infer_model_profile(full).get("deprecation"), name
        assert not calc_price(Usage(), name, provider_id=providers[family]).model.deprecated, name
