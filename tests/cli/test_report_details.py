"""The report's examples, iterations and spend, and figures that could mislead."""

import random
import re
from dataclasses import replace

import pytest

from gepa_stoppers import Evaluation, ModelCall, RecordedExample, Supervisor, Trial, read_run
from gepa_stoppers_cli._formatting import score
from gepa_stoppers_cli._report.diff import compare
from gepa_stoppers_cli._report.examples import Examples
from gepa_stoppers_cli._report.page import ByteBudget, render
from gepa_stoppers_cli._summary import figures, limits_lag
from tests.cli.recorded_runs import priced, record_adaptive, record_loop, record_quiz, record_run
from tests.cli.test_report import BY_ITERATION, Report, marked


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    record_quiz(run_dir := tmp_path_factory.mktemp("quiz"))
    return run_dir


def record_scores(run_dir, seed, *proposed, **settings):
    """Each candidate's text is its score."""
    texts = map(str, proposed)
    return record_run(
        run_dir,
        {"prompt": str(seed)},
        lambda candidate, example: float(candidate["prompt"]),
        lambda *_: next(texts),
        max_iterations=len(proposed),
        **settings,
    )


def test_examples_are_counted_and_shown_with_both_answers(quiz):
    text = Report(quiz).text
    assert "Validation All 5 Got worse 1 Still wrong 1 Fixed 2 Already right 1" in text
    assert "Test All 2 Got worse 0 Still wrong 2 Fixed 0" in text
    assert (
        "3 broken expected: BROKEN Got worse 1 → 0 input broken expected BROKEN "
        "The seed scored 1 output seed answers broken feedback worth 1.0 "
        "The best scored 0 output better answers broken feedback worth 0.0"
    ) in text


def test_each_iteration_has_its_text_its_score_and_its_spend(quiz):
    text = Report(quiz).text
    assert "2 No better on the minibatch 0 5 50 $0.00625 From #1 . Scored 0.0 on 5 examples" in text
    assert "prompt a worse idea in two lines" in text
    assert "3 Refused by the validator \N{EN DASH} 0 0 $0.00 From #1" in text
    assert "Why: not allowed prompt a forbidden idea" in text
    assert "Cost small 19 190 $0.02375" in text


@pytest.mark.parametrize(
    ("perfect", "pairs", "mark", "verdicts"),
    [
        (None, [(0, 0), (0, 1), (1, 1)], 1, ["wrong", "fixed", "right"]),
        (None, [(0, 0), (0, 0.5)], 1, ["same", "better"]),
        (None, [(-3, -1), (-5, -2), (-1, -1)], -1, ["better", "better", "right"]),
        (10, [(9, 8), (8, 9), (9, 12), (10, None)], 10, ["worse", "better", "better", "unscored"]),
    ],
)
def test_what_counts_as_right(quiz, perfect, pairs, mark, verdicts):
    examples = [
        RecordedExample("valset", {}, *(None if each is None else Trial({}, each) for each in pair))
        for pair in pairs
    ]
    shown = Examples(replace(read_run(quiz), examples=examples, perfect_score=perfect))
    assert shown.top_score == mark
    assert [each.verdict for each in sorted(shown.judged, key=lambda it: it.number)] == verdicts


@pytest.fixture(scope="module")
def adaptive(tmp_path_factory):
    record_adaptive(run_dir := tmp_path_factory.mktemp("adaptive"))
    return Report(run_dir)


def test_a_row_shows_what_an_example_asks_and_a_failure_is_not_a_lower_score(adaptive):
    assert "Validation All 24 Got worse 0 Unchanged 0 Failed 1 Improved 23" in adaptive.text
    assert "8 Where is order 7? id: 7 · expected: returns Failed" in adaptive.text
    assert "The best failed, which counts as 0 feedback Failed: TimeoutError" in adaptive.text


def test_a_scorers_own_verdict_of_failure_is_a_score(tmp_path):
    record_run(tmp_path, evaluate=lambda *_: Evaluation(0, feedback="Failed: too long"))
    assert "Still wrong 2 Fixed 0" in Report(tmp_path).text


def test_each_label_has_a_score_and_undecided_replies_are_counted(adaptive):
    assert "Label Examples Seed Best shipping 6 0.100 0.500 returns 6 0.200 0.600" in adaptive.text
    assert "Of 36 examples, the scorer could not decide 1 of the seed's replies" in adaptive.text
    assert "Improved undecided" in adaptive.text


def test_the_lineage_and_the_iterations_agree_on_parents_and_link_to_them(adaptive):
    named = r"#(\d+) \(not validated, and descended from #?([\w ]+?) \)"
    of_iterations = set(re.findall(f"From {named}", adaptive.text))
    assert set(re.findall(f"changes prompt of {named}", adaptive.text)) == of_iterations != set()
    candidates = re.search('id="candidates".*?</table>', adaptive.source, re.DOTALL)[0]
    assert candidates.count('<td><a href="#iteration-') == candidates.count("<tr>") - 1


def columns_and_total(report):
    """Evaluations, tokens and cost, as the table of iterations prints them."""
    figure = r"<span>\$?([\d,.]+)</span>"
    found = re.findall(rf"{figure * 3}</(?:summary|div)>", report.source)
    *rows, total = ([float(cell.replace(",", "")) for cell in row] for row in found)
    return [sum(column) for column in zip(*rows, strict=True)], pytest.approx(total, abs=1e-9)


def test_the_baseline_the_tests_and_the_iterations_add_up_to_the_total(quiz, adaptive):
    for report in Report(quiz), adaptive:
        sums, total = columns_and_total(report)
        assert sums == total
    for row in (
        "The baseline: the seed on the valset 0.4 5 50 $0.00625",
        "The test of the seed \N{EN DASH} 2 20 $0.0025 1 Found a new best 0.6 5 50 $0.00625",
        "The test of the best \N{EN DASH} 2 20 $0.0025 Total 19 190 $0.02375",
    ):
        assert row in Report(quiz).text


def test_they_add_up_when_some_are_not_listed_and_one_is_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr("gepa_stoppers_cli._report.iterations._MAX_LISTED", 2)
    record_run(tmp_path, evaluate=priced, max_iterations=9, stop_callbacks={"max_evaluations": 13})
    sums, total = columns_and_total(report := Report(tmp_path))
    assert sums == total == [13, 13_000, 3.25]
    assert "Work that was cut short \N{EN DASH} 1 1,000 $0.25 3 other iterations" in report.text


def test_two_sentences_have_a_space_between_them(tmp_path):
    record_quiz(tmp_path)
    run = read_run(tmp_path)
    result = replace(run.result, test=None, test_skipped="the run has not finished")
    page = render(replace(run, result=result), "run").decode()
    assert "has not finished. The same examples" in " ".join(page.split())


def test_a_run_that_kept_no_examples_says_so(tmp_path):
    record_quiz(tmp_path, keep_examples=False)
    text = Report(tmp_path).text
    assert "The journal holds no examples" in text
    assert "BROKEN" not in text


def test_the_budget_counts_bytes_as_they_are_written():
    pieces = {"wide": "字字", "pictured": "\0\0", "spelled": "\ud83d", "plain": "abc"}
    assert list(ByteBudget(12).take(pieces.items(), keep_free=1)) == ["wide", "plain"]


def test_a_loop_shows_its_spend_by_model_by_attempt_and_over_time(tmp_path):
    for calls in (2, 3, 3):
        record_loop(tmp_path, calls)
    report = Report(tmp_path)
    for expected in (
        "resumed 1 time ",
        "large 2 200 $0.50 small 1 100 $0.25 Model not recorded \N{EN DASH} 7 $0.125",
        "3 evaluations, 207 tokens, $0.625",
        "s 3 results, which saved 207 tokens and $0.625",
        "1 evaluation, 100 tokens, $0.25",
        "Ran nothing new 4 results, which saved 307 tokens and $0.875",
    ):
        assert expected in report.text
    assert report.dots("Tokens over time", "sample")[-1].findtext("title") == "307 tokens"


def test_a_model_with_no_price_is_not_shown_as_free(tmp_path):
    with Supervisor(run_dir=tmp_path):
        for model, cost in ("priced", 0.5), ("local", None):
            with (call := ModelCall()).reserve(tokens=10, cost=cost):
                call.charge(tokens=10, cost=cost, model=model)
    assert "priced 1 10 $0.50 local 1 10 unknown The dearest" in Report(tmp_path).text


def test_an_interruption_is_marked_and_an_idle_rerun_is_no_resume(tmp_path):
    run_dir, stop = tmp_path / "run", tmp_path / "stop"
    record_run(run_dir, stop_callbacks={"file": stop}, on_iteration=lambda *_: stop.touch())
    record_run(run_dir)
    record_run(run_dir)
    report = Report(run_dir)
    [pause] = report.charts[BY_ITERATION].findall(".//g[@class='pause']/line")
    assert pause.get("x1") == report.dots(BY_ITERATION, "best")[1].get("cx")
    assert "resumed 1 time " in report.text
    assert "interrupted file:" in report.text


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ((0, 0.9996), ["rose from 0.00 to 0.9996", "Best score 0.9996 +0.9996"]),
        ((0.5, 0.9004, 0.9002, 0.9001), ["to 0.9004", "#2 0.9002", "#3 0.9001"]),
    ],
)
def test_close_scores_are_told_apart(tmp_path, scores, expected):
    record_scores(tmp_path, *scores)
    text = Report(tmp_path).text
    assert [each for each in expected if each not in text] == []


def test_the_terminal_tells_close_scores_apart_too():
    assert [score(each) for each in (0.99996, 99.99999, 1)] == ["0.99996", "99.99999", "1.0000"]
    change = dict(figures(record_scores(None, 0.90001, 0.90004)))["Score"]
    assert change == "0.90001 -> 0.90004 (+3.00e-05)"


def test_a_best_that_is_not_the_top_score_is_explained(tmp_path, quiz):
    record_scores(tmp_path, 0.5, 0.7, 0.75, min_improvement_threshold=0.1)
    assert "Candidate #2 scored higher, 0.75, but a new best must lead" in Report(tmp_path).text
    assert "scored higher" not in Report(quiz).text


def test_a_limit_that_was_passed_says_what_it_waited_for(cli, tmp_path):
    record_run(tmp_path, stop_callbacks={"all": {"max_evaluations": 3, "score_threshold": 0.19}})
    text = Report(tmp_path).text
    for shown in (text, cli("status", tmp_path).out):
        assert "6 of 3 evaluations used (reached, but stops only with score_threshold)" in shown
    assert "Limits under all stop a run only together" in text


def test_a_killed_run_says_how_far_its_limits_are_behind(quiz):
    run = read_run(quiz)
    timeline = [
        replace(run.states[0], elapsed_seconds=seconds, total_evaluations=evaluations)
        for seconds, evaluations in [(0.5, 40), (1, 86), (1.5, 200), (1.8, 367)]
    ]
    result = replace(run.result, elapsed_seconds=1.8, total_evaluations=367)
    killed = replace(run, status="killed", result=result, timeline=timeline, limits_age=0.7)
    lag = "as last recorded, 0.7s and about 281 evaluations behind the totals"
    assert (limits_lag(killed), limits_lag(run)) == (lag, "")
    assert f"These are {lag}." in render(killed, "run").decode()


def test_a_diff_keeps_a_word_whose_punctuation_changed():
    assert marked("billing: invoice", "billing: invoice, refund") == "billing: invoice[+, refund+]"
    assert marked("Be brief, please.", "Be brief; please!") == "Be brief[-,-][+;+] please[-.-][+!+]"


@pytest.mark.parametrize("length", [200, 3000])
def test_a_diff_strikes_out_only_what_changed_however_common_the_words(length):
    words = random.Random(0).choices(["send", "the", "ticket", "to", "team"], k=length)
    changed = ["politely" if place % 50 == 25 else word for place, word in enumerate(words)]
    spans = compare(" ".join(words), " ".join(changed))
    removed, added = (
        " ".join(text for kind, text in spans if kind == wanted).split()
        for wanted in ("removed", "added")
    )
    assert (sorted(removed), added) == (sorted(words[25::50]), changed[25::50])
