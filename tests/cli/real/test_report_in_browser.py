import itertools

import pytest

from gepa_stoppers import Evaluation, EvolutionError, Stopper
from gepa_stoppers.testing import make_record
from tests.cli.recorded_runs import by_length, priced, record_calls, record_merge, record_run

MARKUP = [
    "<script>document.title = 'ran'</script>",
    '"><img src=x class=planted onerror="document.title = 1">',
    "</title></text></svg></div><b class=planted>",
    "<!-- </style> &amp; ]]> {{ 7 * 7 }}",
]


@pytest.fixture
def open_report(browser, cli):
    """Opens a report with no network, and holds that it asks for nothing and logs nothing."""
    pages, heard = [], []

    def open_report(run_dir, width=1100):
        # With the page's own policy off, it is the escaping that is tested.
        viewport = {"width": width, "height": 800}
        pages.append(page := browser.new_page(offline=True, bypass_csp=True, viewport=viewport))
        assert cli("report", run_dir).status == 0
        url = (run_dir / "report.html").as_uri()
        page.on("request", lambda request: request.url == url or heard.append(request.url))
        page.on("console", lambda message: heard.append(message.text))
        page.goto(url)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not heard


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    cut_off = page.evaluate(
        """[...document.querySelectorAll('svg text, svg circle')].filter(mark => {
            const a = mark.getBoundingClientRect(), b = mark.closest('svg').getBoundingClientRect()
            return a.left < b.left || a.right > b.right || a.top < b.top || a.bottom > b.bottom
        }).map(mark => mark.outerHTML)"""
    )
    assert not cut_off
    lists = page.locator(".rows").evaluate_all(
        "all => all.map(it => it.scrollWidth - it.clientWidth)"
    )
    assert not any(lists)
    broken = page.evaluate(
        """[...document.querySelectorAll('th, td, th button, td a')].flatMap(cell =>
            [...cell.childNodes].filter(node => node instanceof Text).flatMap(node =>
                [...node.data.matchAll(/[A-Za-z]{2,20}/g)].filter(word => {
                    const range = new Range()
                    range.setStart(node, word.index)
                    range.setEnd(node, word.index + word[0].length)
                    return !cell.matches('.said') && range.getClientRects().length > 1
                }).map(word => word[0])))"""
    )
    assert not broken


def assert_inert(page):
    assert page.locator("img, .planted").count() == 0
    assert page.locator("script").count() == 1  # The page's own.
    assert page.locator("body > footer").is_visible()


@pytest.mark.parametrize("markup", MARKUP)
def test_markup_in_prompts_outputs_names_and_reasons_stays_text(tmp_path, open_report, markup):
    run_dir = tmp_path / markup.replace("/", "")
    proposals = iter([f"{markup} and {markup}", "refuse me"])

    async def evaluate(candidate, example):
        return Evaluation(await by_length(candidate, example), output=markup, feedback=markup)

    class Shouting(Stopper):
        __name__ = markup

        def __call__(self, state):
            return state.iteration == 2

        def explain(self, state):
            return markup

    record_run(
        run_dir,
        {markup: markup},
        evaluate,
        lambda *_: next(proposals),
        stop_callbacks=Shouting(),
        proposal_validator=lambda component, text: markup if text == "refuse me" else None,
    )
    page = open_report(run_dir)

    assert_inert(page)
    assert run_dir.name in page.title()
    assert f"Stopped by {markup}: {markup}" in page.inner_text("#stop")
    assert page.locator("#texts .whole").all_inner_texts() == [f"{markup} and {markup}", markup]
    for place in ("#texts h3", "#texts .diff", "#limits", "#outcomes", ".step", "#candidates"):
        assert markup in page.inner_text(place)
    for place in ("#examples dd >> nth=1", "#iterations"):
        assert markup in page.inner_text(place)
    assert page.text_content("#progress .marker title") == f"{markup}: {markup}"
    assert markup[:25] in page.text_content("#progress .marker text")


def test_markup_in_a_call_stays_text(tmp_path, open_report):
    records = [
        make_record(
            model=markup, request_id=markup, fingerprint=markup, labels={markup: markup}, **ending
        )
        for markup in MARKUP
        for ending in ({"cost": 1}, {"outcome": "failed"})
    ]
    record_calls(tmp_path, records)
    page = open_report(tmp_path, 375)
    assert_inert(page)
    assert_fits(page)
    for markup in MARKUP:
        page.locator("#failures tr", has_text=markup).get_by_role("button").click()
        assert f"{markup}={markup} · {markup}" in page.inner_text("#calls tbody")
        assert page.locator("#calls tbody bdi").all_inner_texts() == [markup]


def test_markup_in_an_error_stays_text(tmp_path, open_report):
    async def evaluate(candidate, example):
        raise RuntimeError(MARKUP[1])

    with pytest.raises(EvolutionError):
        record_run(tmp_path, evaluate=evaluate)
    page = open_report(tmp_path)
    assert_inert(page)
    assert MARKUP[1] in page.inner_text("#stop")


@pytest.mark.parametrize("width", [1100, 375])
def test_nothing_spills_out_of_the_page_or_a_chart(tmp_path, open_report, width):
    components = {"name" * 50: "word" * 5000, "format": "JSON"}
    record_run(tmp_path, components, priced, stop_callbacks={"max_tokens": 8000, "timeout": "1h"})
    page = open_report(tmp_path, width)
    assert page.locator("svg:visible").count() == 6
    assert_fits(page)


def test_a_merge_is_ringed_in_the_family_tree(tmp_path, open_report):
    record_merge(tmp_path)
    page = open_report(tmp_path)
    assert page.locator("#lineage .legend .merge").is_visible()
    assert page.locator("#lineage .dots.merge circle:visible").is_visible()
    assert_fits(page)


@pytest.mark.timeout(600)
def test_ten_thousand_iterations_make_a_page_that_can_be_mailed(tmp_path, open_report):
    versions = itertools.count(1)

    async def evaluate(candidate, example):
        version = int(candidate["prompt"])
        return version / 200 - 60 + version * len(example) * 7919 % 101 / 10

    async def propose(component, candidate, trials):
        return str(next(versions))

    record_run(tmp_path, {"prompt": "0"}, evaluate, propose, max_iterations=10_000)
    page = open_report(tmp_path)
    assert "The top 200 of 10,001 candidates" in page.inner_text("#candidates summary")
    assert "lists 2,000 of 10,000 iterations" in page.inner_text("#iterations .left-out")
    assert (tmp_path / "report.html").stat().st_size < 3_000_000
    assert_fits(page)
