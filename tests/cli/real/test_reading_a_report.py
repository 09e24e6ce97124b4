"""What a reader does with the page, at a desk and on a phone, with its security policy in force."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from gepa_stoppers import Evaluation, EvolutionConfig, Task, evolve, run_sync
from tests.cli.real.test_report_in_browser import assert_fits
from tests.cli.recorded_runs import record_adaptive, record_agent, record_loop, record_quiz

DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True},
}


@pytest.fixture(params=DEVICES)
def device(request):
    return DEVICES[request.param]


@pytest.fixture
def visit(browser, cli):
    contexts, complaints = [], []

    def visit(run_dir, **options):
        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(offline=True, permissions=permissions, **options))
        page = contexts[-1].new_page()
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        assert cli("report", run_dir).status == 0
        page.goto((run_dir / "report.html").as_uri())
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


@pytest.mark.parametrize("script", [True, False])
def test_finding_an_example_that_got_worse(tmp_path, visit, device, script):
    record_quiz(tmp_path)
    page = visit(tmp_path, java_script_enabled=script, **device)
    page.get_by_role("link", name="Examples").click()
    valset = page.locator("#valset")
    rows = valset.locator("details:visible")

    for label, inputs in [
        ("Fixed 2", ["mended", "also mended"]),
        ("Still wrong 1", ["hard"]),
        ("Got worse 1", ["broken"]),
    ]:
        valset.get_by_role("radio", name=label).check()
        assert rows.locator("summary bdi").all_inner_texts() == inputs
    rows.locator("summary").click()
    for text in ("BROKEN", "seed answers broken", "better answers broken", "worth 0.0"):
        expect(rows.get_by_text(text, exact=True)).to_be_visible()
    assert page.locator("#testset details:visible").count() == 2


@pytest.mark.parametrize("script", [True, False])
def test_reading_a_rejected_candidate(tmp_path, visit, device, script):
    record_quiz(tmp_path)
    page = visit(tmp_path, java_script_enabled=script, **device)
    row = page.locator("#iterations details", has_text="No better on the minibatch")
    row.locator("summary").click()
    assert row.locator(".text:visible").inner_text() == "a worse idea\nin two lines"
    row.get_by_role("link", name="#1").click()
    expect(page.get_by_role("link", name="the best text")).to_be_visible()
    assert page.get_by_role("button", name="Copy").is_visible() == script


def test_sorting_graded_examples_and_following_a_candidate(tmp_path, visit, device):
    record_adaptive(tmp_path)
    page = visit(tmp_path, **device)
    numbers = page.locator("#valset summary > :first-child")
    for order, first in ("Highest score first", "2"), ("Lowest score first", "1"):
        page.get_by_label("Order of the validation examples").select_option(label=order)
        assert numbers.all_inner_texts()[::23] == [first, "8"]  # The eighth has no score.

    page.click("#candidates summary")
    assert_fits(page)
    page.locator("#candidates a").first.click()
    expect(page.get_by_role("link", name="the best text")).to_be_in_viewport()


def test_sorting_and_filtering_calls(tmp_path, visit, device):
    record_agent(tmp_path)
    page = visit(tmp_path, **device)
    calls = page.locator("#calls")
    numbers, status = calls.locator("tbody td:first-child"), calls.locator("[aria-live]")
    assert_fits(page)

    for heading, first in ("Cost", "2"), ("Cost", "43"), ("Seconds", "46"), ("Model", "48"):
        calls.get_by_role("button", name=heading).click()
        assert numbers.first.inner_text() == first
    calls.get_by_label("Model").select_option("large")
    expect(status).to_have_text("2 of 48 listed calls match, and cost $0.595.")
    calls.get_by_label("Outcome").select_option("lost")
    assert numbers.all_inner_texts() == ["46"]

    page.locator("#repeated").get_by_role("button", name="Show").click()
    expect(status).to_have_text("41 of 48 listed calls match, and cost $0.40.")
    page.locator("#failures tr", has_text="429").get_by_role("button").click()
    assert numbers.all_inner_texts() == ["43", "44", "45"]
    page.locator("#repeated").get_by_role("button", name="Show").click()
    calls.get_by_label("Find calls").fill("Tenant=acme")
    assert numbers.all_inner_texts() == ["1"]


def test_calls_are_listed_without_the_script(tmp_path, visit):
    record_agent(tmp_path)
    page = visit(tmp_path, java_script_enabled=False)
    assert page.locator("#calls tbody tr:visible").count() == 48
    assert page.locator(":is(button, input, select):visible").count() == 0


@pytest.mark.parametrize(
    "best",
    [
        "\n  No\xa0break,\ttab, 😀, <b>&amp;</b> and a final newline \n",
        "\ufeff\r\nCRLF\r\nreturn\rNUL\0 ␀ escape\x1b \x85 \u2028 '\"\\ 😀\xa0\r\n",
    ],
    ids=["plain", "control characters"],
)
def test_copying_and_downloading_the_best_text_exactly(tmp_path, visit, device, best):
    assert record_quiz(tmp_path, best).evolved_components == {"prompt": best}
    page = visit(tmp_path, **device)

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == best

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "prompt.txt"
    assert download.value.path().read_bytes() == best.encode()


def test_the_printed_page_has_all_of_the_best_text(tmp_path, visit):
    record_quiz(tmp_path, best := "".join(f"Rule {number}.\n" for number in range(200)))
    page = visit(tmp_path)
    page.emulate_media(media="print")
    text = page.locator("#texts .whole:visible")
    assert text.text_content() == best
    assert text.evaluate("box => box.scrollHeight == box.clientHeight")


def test_touch_and_keys_reach_a_charts_values(tmp_path, visit):
    record_quiz(tmp_path)
    page = visit(tmp_path, **DEVICES["phone"])
    chart, value = page.locator("#progress svg:visible"), page.locator("#progress figcaption")

    chart.scroll_into_view_if_needed()
    dot = chart.locator("circle").last.bounding_box()
    page.touchscreen.tap(dot["x"] + 15, dot["y"] + 15)  # A finger lands beside it.
    expect(value).to_have_text("#1: 0.600 after 1 iteration")

    page.locator("nav a").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Home")
    expect(value).to_have_text("seed: 0.400 after 0 iterations")
    page.keyboard.press("ArrowRight")
    expect(value).to_have_text("#1: 0.600 after 1 iteration")


@pytest.mark.parametrize("record", [record_quiz, lambda run_dir: record_loop(run_dir, 5)])
def test_chart_labels_can_be_read_at_any_width(tmp_path, visit, record):
    record(tmp_path)
    page = visit(tmp_path)
    for width in (360, 390, 460, 600, 700, 768, 880, 1024, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        sizes = page.locator("svg:visible text").evaluate_all(
            "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a)"
        )
        assert 11 <= min(sizes) <= max(sizes) <= 18, width
        assert_fits(page)
        for axis in page.locator("svg:visible .axis.bottom").all():
            boxes = axis.locator(".tick text").evaluate_all(
                "all => all.map(text => text.getBoundingClientRect().toJSON())"
            )
            boxes.sort(key=lambda box: box["left"])
            assert all(a["right"] < b["left"] for a, b in itertools.pairwise(boxes)), width


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "filler", ["Be brief. " * 3, "<字&\"😀'>\x1b " * 200], ids=["short", "long"]
)
def test_a_huge_run_makes_a_page_that_can_be_mailed(tmp_path, visit, filler):
    """The second text is the best. Of each hundred examples, it breaks one and fixes 89."""
    versions = itertools.count(1)

    async def evaluate(candidate, example):
        version, number = int(candidate["prompt"].split()[0]), example["number"]
        if number < 0:
            return float(version == 1) / 2
        right = number % 100 > 10 if version else number % 100 == 0
        return Evaluation(float(right), filler, filler, tokens=120, cost=0.0003)

    async def propose(component, candidate, trials):
        return f"{next(versions)} {filler * 2}"

    valset = [{"number": number, "input": filler} for number in range(5000)]
    config = EvolutionConfig(
        run_dir=tmp_path, max_iterations=2000, candidate_selector="current_best"
    )
    task = Task({"prompt": f"0 {filler}"}, evaluate, propose)
    run_sync(evolve(task, [{"number": -1}], valset, config=config))
    page = visit(tmp_path)

    size = (tmp_path / "report.html").stat().st_size
    print(f"{size:,} bytes")
    assert size < 10_000_000
    assert page.locator("#iterations details").count() == 2000
    assert page.locator("#valset details.worse").count() == 50
    expect(page.get_by_role("radio", name="Fixed 4,450")).to_be_enabled()

    def said_left_out(pattern):
        found = re.search(pattern, " ".join(page.locator(".left-out").all_inner_texts()))
        return int(found[1].replace(",", "")) if found else 0

    wrong, fixed = (page.locator(f"#valset details.{each}").count() for each in ("wrong", "fixed"))
    assert wrong + said_left_out(r"([\d,]+) still wrong") == 500
    assert fixed + said_left_out(r"([\d,]+) fixed") == 4450
    assert wrong == 500 or fixed <= 1  # A shorter row may fit where the next did not.
    texts = page.locator("#iterations .text").count()
    assert texts + said_left_out(r"the texts of ([\d,]+)") == 1999  # The best's is above.
    print(f"{wrong} still wrong, {fixed} fixed, {texts} texts")
