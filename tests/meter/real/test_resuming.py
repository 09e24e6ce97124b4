"""An unchanged dspy.GEPA script under `exec --run-dir` pays once for each answer."""

import itertools
import json
import re
import signal
import time
from collections import Counter

import pytest

from gepa_stoppers import read_run
from tests.meter.provider import Provider, Reply
from tests.meter.real.launching import LIMITED, finished, started, under_exec

pytestmark = pytest.mark.timeout(600)

SCRIPT, THREADS, PLENTY = "optimizing_with_dspy.py", 4, 1.0
RULE = re.compile(r"Send (\w+) to (\w+)\.")


class Pupil:
    """A model that follows the rules in its instructions, and adds one when it reflects."""

    def __init__(self):
        self.paid = Counter()
        self._slogans = itertools.count(1)

    def __call__(self, request):
        self.paid[_without_cap(request)] += 1
        system = request.body.get("instructions", "")  # DSPy uses the Responses API.
        question = request.body["input"][-1]["content"][0]["text"]
        if "slogan" in question:
            return Reply(f"Slogan {next(self._slogans)}")
        if "new_instruction" in system:
            current, _, feedback = question.partition("examples_with_feedback")
            rules = RULE.findall(current)
            rules += [rule for rule in RULE.findall(feedback) if rule not in rules][:1]
            text = " ".join(f"Send {topic} to {team}." for topic, team in rules)
            return _fields(request, new_instruction=text)
        teams = (team for topic, team in RULE.findall(system) if topic in question)
        return _fields(request, team=next(teams, "nobody"))


def _without_cap(request):
    """The cap is lowered as the budget runs out, and the request is still the same one."""
    return json.dumps(request.body | {"max_output_tokens": None})


def _fields(request, **fields):
    if "text" in request.body:
        return Reply(json.dumps(fields))
    sections = (f"[[ ## {name} ## ]]\n{text}\n\n" for name, text in fields.items())
    return Reply("".join(sections) + "[[ ## completed ## ]]")


def kill_while_validating(provider, pupil, folder):
    """Gives the requests that were in flight: one for each thread, so there can be no other."""
    in_flight = []

    def respond(request):
        reply, text = pupil(request), request.raw.decode()
        if RULE.search(text) and "Change my" in text:
            in_flight.append(_without_cap(request))
            reply.fault = "hang"
        return reply

    provider.respond = respond
    with started(under_exec(SCRIPT, PLENTY), provider, folder) as process:
        while len(in_flight) < THREADS:
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)
        process.kill()
        process.communicate()  # The pipes close only once the script has gone too.
    assert process.returncode == -signal.SIGKILL
    provider.respond = pupil
    return Counter(in_flight)


def outcome(process):
    assert process.returncode == 0
    return json.loads(process.stdout.splitlines()[-1])


def test_a_killed_and_then_penniless_optimization_ends_as_a_whole_one(tmp_path_factory):
    with Provider() as whole:
        whole.respond = once = Pupil()
        expected = outcome(
            finished(under_exec(SCRIPT, PLENTY), whole, tmp_path_factory.mktemp("a"))
        )
    assert len(RULE.findall(expected["program"]["signature"]["instructions"])) >= 3
    # One request, made three times before the kill and three times in the last attempt.
    assert expected["slogans"] == [f"Slogan {number}" for number in range(1, 7)]

    folder, pupil, too_little = tmp_path_factory.mktemp("b"), Pupil(), 0.75 * whole.cost
    with Provider() as provider:
        in_flight = kill_while_validating(provider, pupil, folder)
        cost_at_kill = provider.cost

        assert finished(under_exec(SCRIPT, too_little), provider, folder).returncode == LIMITED
        assert cost_at_kill < provider.cost <= read_run(folder / "run").result.cost <= too_little

        assert outcome(finished(under_exec(SCRIPT, PLENTY), provider, folder)) == expected
    print(f"{provider.billed_calls} calls, against {whole.billed_calls} for one whole run.")
    assert pupil.paid == once.paid + in_flight
    assert in_flight.total() == THREADS
