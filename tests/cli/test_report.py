import html
import itertools
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gepa_stoppers import ConfigurationError, Evaluation, EvolutionError, read_run
from gepa_stoppers_cli._report import write_report
from gepa_stoppers_cli._report.diff import compare
from gepa_stoppers_cli._report.plot import Plot, Point, Scale
from tests.cli.recorded_runs import by_length, priced, record_merge, record_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # leather's, for points off an axis


class Report:
    def __init__(self, run_dir):
        self.source = write_report(run_dir).read_text(encoding="utf-8")
        charts = map(ElementTree.fromstring, re.findall("<svg.*?</svg>", self.source, re.DOTALL))
        self.charts = {chart.get("aria-label"): chart for chart in charts}
        prose = re.sub(r"<(style|svg|script).*?</\1>", "", self.source, flags=re.DOTALL)
        prose = re.sub(r"</?(bdi|code|b)>", "", prose)
        self.text = " ".join(html.unescape(re.sub("<[^>]*>", " ", prose)).split())
        links, places = (set(re.findall(f'{it}([^"]+)"', prose)) for it in ('href="#', ' id="'))
        assert links <= places

    def dots(self, chart, kind):
        return self.charts[chart].findall(f".//g[@class='dots {kind}']/circle")

    def marker(self, chart, part="text"):
        return self.charts[chart].find(f".//g[@class='marker']/{part}")


BY_ITERATION, TREE = "Validation score by iteration", "The candidates' family tree"


def test_tells_what_a_run_gained_and_spent_and_why_it_stopped(tmp_path):
    policy = {"max_cost": 2, "max_evaluations": 32, "score_threshold": 5}
    record_run(tmp_path, evaluate=priced, max_iterations=50, stop_callbacks=policy)
    report = Report(tmp_path)

    for expected in (
        "The score rose from 0.0900 to 0.240",
        "came at iteration 3 of 3, after 8 of 8 evaluations",
        "Finished Stopped by max_cost: $2.00 of $2.00 spent",
        "Best score 0.240 +0.150 Iterations 3 Evaluations 8 Tokens 8,000 Cost $2.00",
        "max_cost fired 100%",
        "max_evaluations 25% 8 of 32 evaluations used",
        "3 steps from the seed to the best",
        "#2 changes prompt of #1 0.140 → 0.190",
        "Found a new best 3",
    ):
        assert expected in report.text
    assert "Be brief.<ins> more more more</ins>" in report.source
    assert str(tmp_path) not in report.source
    for spend in ("cost", "tokens", "evaluations", "seconds"):
        assert report.marker(f"Best score against {spend}").text == "stopped: max_cost"


def test_points_and_the_stop_stand_where_the_axis_says(tmp_path):
    record_run(tmp_path, max_iterations=50, stop_callbacks={"max_evaluations": 5})
    report, chart = Report(tmp_path), "Best score against evaluations"
    ticks = report.charts[chart].findall(".//g[@class='axis bottom']/g/text")
    place_of = {tick.text: tick.get("x") for tick in ticks}

    assert [dot.get("cx") for dot in report.dots(chart, "best")] == [place_of["2"], place_of["4"]]
    assert report.marker(chart, "line").get("x1") == place_of["5"]
    tooltips = [dot.findtext("title") for dot in report.dots(chart, "best")]
    assert tooltips == ["seed: 0.0900", "#1: 0.140"]


@pytest.mark.parametrize(
    ("tokens", "totals", "charts"),
    [(None, "Evaluations 8 Active", 4), (5, "Tokens 40 Cost unknown Active", 5)],
)
def test_spend_that_was_not_reported_is_not_shown_as_zero(tmp_path, tokens, totals, charts):
    record_run(tmp_path, evaluate=lambda candidate, example: Evaluation(0.5, tokens=tokens))
    report = Report(tmp_path)
    assert "The seed is still the best, with a score of 0.500" in report.text
    assert totals in report.text
    assert len(report.charts) == charts


def test_a_running_run_and_one_killed_at_that_point(tmp_path):
    live, killed, reports = tmp_path / "live", tmp_path / "killed", []

    def look(record, candidate_id):
        reports.append(Report(live))
        shutil.copytree(live, killed)  # The same journal, with no process behind it.

    record_run(live, max_iterations=1, on_iteration=look)
    assert "Running The run was still going" in reports[0].text
    assert reports[0].marker(BY_ITERATION).text == "so far"
    assert "Killed The process died" in Report(killed).text
    assert Report(killed).marker(BY_ITERATION).text == "killed"


def test_an_interrupted_run_and_its_resumption(tmp_path):
    run_dir, stop = tmp_path / "run", tmp_path / "stop"
    record_run(run_dir, stop_callbacks={"file": stop}, on_iteration=lambda *_: stop.touch())
    assert "Interrupted Stopped by file" in Report(run_dir).text
    assert Report(run_dir).marker(BY_ITERATION).text == "interrupted: file"

    record_run(run_dir)
    assert "resumed 1 time " in Report(run_dir).text
    assert "Finished reached max_iterations (3)" in Report(run_dir).text


def test_a_failed_run_shows_its_errors(tmp_path):
    async def propose(component, candidate, trials):
        raise OSError("no route")

    with pytest.raises(EvolutionError):
        record_run(tmp_path, propose=propose)
    report = Report(tmp_path)
    assert "Failed EvolutionError" in report.text
    assert "Reflection failed 3 OSError: no route" in report.text


def test_failed_evaluations_are_shown_with_their_cause_even_in_a_cut_baseline(tmp_path):
    def evaluate(candidate, example):
        raise OSError("<i>no route</i>")

    record_run(tmp_path, evaluate=evaluate, stop_callbacks={"max_evaluations": 1})
    assert "1 evaluation failed, last with OSError: <i>no route</i>" in Report(tmp_path).text


def test_a_run_cut_short_in_its_baseline_has_no_score(tmp_path):
    record_run(tmp_path, stop_callbacks={"max_evaluations": 1})
    report = Report(tmp_path)
    assert "The run ended before the seed was scored" in report.text
    assert "The seed prompt Be brief." in report.text
    assert "Best score" not in report.text
    assert not report.charts


def test_a_journal_cut_at_any_line_has_a_report(tmp_path):
    record_run(tmp_path, evaluate=priced, max_iterations=1)
    journal = tmp_path / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    for count in range(1, len(lines)):
        journal.write_bytes(b"".join(lines[:count]))
        assert "Killed" in Report(tmp_path).text


def test_a_merge_has_both_parents_in_the_lineage(tmp_path):
    record_merge(tmp_path)
    report, best = Report(tmp_path), read_run(tmp_path).best
    assert re.search(rf"#{best.iteration} merges #\d+ and #\d+", report.text)
    assert "changes first of the seed" in report.text
    assert "changes second of the seed" in report.text
    assert len(report.dots(TREE, "merge")) == 1
    assert len(report.charts[TREE].findall(".//g[@class='lines best']/path")) == 4


def test_a_component_that_did_not_change_says_so(tmp_path):
    record_run(tmp_path, {"prompt": "Be brief.", "format": "JSON"}, max_iterations=1)
    assert "format unchanged JSON" in Report(tmp_path).text


def test_of_two_stoppers_with_one_name_only_one_fired(tmp_path):
    record_run(tmp_path, stop_callbacks=[{"max_evaluations": 4}, {"max_evaluations": 8}])
    text = Report(tmp_path).text
    assert "max_evaluations fired 100%" in text
    assert "max_evaluations 50%" in text


@pytest.mark.parametrize(
    ("seed", "best", "headline"),
    [
        (-12.5, -0.25, "from -12.5 to -0.250"),
        (0.5, 0.50000001, "from 0.50000000 to 0.50000001"),
        (120, 1234567, "from 120 to 1,234,567"),
        (-sys.float_info.max, sys.float_info.max, "from -1.80e+308 to 1.80e+308"),
    ],
)
def test_scores_of_any_size(tmp_path, seed, best, headline):
    record_run(tmp_path, evaluate=lambda c, example: best if "more" in c["prompt"] else seed)
    report = Report(tmp_path)
    assert headline in report.text
    lower, higher = (float(dot.get("cy")) for dot in report.dots(BY_ITERATION, "best"))
    assert higher < lower


def test_a_long_run_lists_only_so_much(tmp_path):
    record_run(tmp_path, max_iterations=250)
    text = Report(tmp_path).text
    assert "The last 25 of 250 steps" in text
    assert "The top 200 of 251 candidates" in text
    assert text.count(" changes prompt of ") == 225


def test_points_that_would_hide_one_another_are_drawn_once():
    plot = Plot(Scale([0, 10_000]), Scale([0, 1]), "Iteration", (900, 300))
    plot.dots("best", [Point(x, 1) for x in range(10_000)])
    assert 250 < plot.svg("").count("<circle") < 350


def test_a_long_text_shows_its_change_and_is_kept_whole(tmp_path):
    seed = "".join(f"Rule {number} holds.\n" for number in range(20_000))
    best = seed.replace("Rule 9999 holds", "Rule 9999 always holds")
    record_run(tmp_path, {"prompt": seed}, by_length, lambda *_: best, max_iterations=1)
    source = Report(tmp_path).source
    assert "Rule 9999 <ins>always </ins>holds" in source
    assert best in source
    assert len(source) < 2.2 * len(seed)


def test_characters_that_a_page_cannot_hold_are_spelled_out(tmp_path):
    record_run(tmp_path, {"caf\udce9": "half \ud83d, nul \0, escape \x1b, whole 😀"})
    text = Report(tmp_path).text
    assert r"half \ud83d, nul ␀, escape ␛, whole 😀" in text
    assert r"changes caf\udce9 of the seed" in text


def test_a_folder_with_no_run_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="holds no run"):
        write_report(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_report_that_cannot_be_written_says_why(tmp_path):
    record_run(tmp_path)
    (tmp_path / "report.html").mkdir()
    with pytest.raises(EvolutionError, match=r"cannot write .*report\.html: Is a directory"):
        write_report(tmp_path)


def marked(old, new):
    shapes = {"kept": "{}", "removed": "[-{}-]", "added": "[+{}+]"}
    return "".join(shapes[kind].format(text) for kind, text in compare(old, new))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "Route the old ticket now.",
            "Route a new ticket now.",
            "Route [-the old-][+a new+] ticket now.",
        ),
        ("Be brief.", "Be brief.\nBe kind.", "Be brief.[+\nBe kind.+]"),
        (
            "Pick the right team",
            "Answer the customer",
            "[-Pick the right team-][+Answer the customer+]",
        ),
        ("请回答问题", "请简短回答问题", "请[+简短+]回答问题"),
    ],
)
def test_a_diff_marks_phrases(old, new, expected):
    assert marked(old, new) == expected


def test_a_diff_finds_changes_that_are_far_apart():
    middle = "".join(f"Rule {number} holds for every ticket. " for number in range(2000))
    changed = marked(
        f"Be very brief. {middle}Say why not.", f"Be quite brief. {middle}Say how not."
    )
    assert changed == f"Be [-very-][+quite+] brief. {middle}Say [-why-][+how+] not."


texts = st.lists(st.sampled_from(["a", "b", " ", "\n", ". ", "字", "\r"])).map("".join)


@settings(derandomize=True, deadline=None)
@given(texts, texts)
@example("a\n" * 9000, "b\na\n" * 9000 + "b")
def test_a_diff_spells_both_texts(old, new):
    spans = compare(old, new)
    assert "".join(text for kind, text in spans if kind != "added") == old
    assert "".join(text for kind, text in spans if kind != "removed") == new


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=3))
@example([0.1 + 0.2, 0.3])
def test_an_axis_holds_its_values_and_has_distinct_labels(values):
    scale = Scale(values)
    labels = [scale.format_tick(tick, 0, 0) for tick in scale.ticks()]
    assert 2 <= len(set(labels)) == len(labels) <= 8
    places = [scale.project(value, 0, 100) for value in sorted(values)]
    assert all(a <= b for a, b in itertools.pairwise([0, *places, 100]))
