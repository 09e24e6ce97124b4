"""Real runs for the report's tests."""

import itertools

from gepa_stoppers import (
    Evaluation,
    EvolutionConfig,
    ModelCall,
    Supervisor,
    Task,
    evolve,
    report_usage,
    run_sync,
)
from gepa_stoppers.testing import make_record


async def by_length(candidate, example):
    return sum(map(len, candidate.values())) / 100


async def priced(candidate, example):
    return Evaluation(await by_length(candidate, example), tokens=1000, cost=0.25)


async def lengthen(component, candidate, trials):
    return candidate[component] + " more"


def record_run(run_dir, components=None, evaluate=by_length, propose=lengthen, **settings):
    """Two examples, so the seed and each candidate cost two evaluations."""
    task = Task(
        components=components or {"prompt": "Be brief."}, evaluate=evaluate, propose=propose
    )
    settings = {
        "max_iterations": 3,
        "reflection_minibatch_size": None,
        "search": "gepa",
        **settings,
    }
    config = EvolutionConfig(run_dir=run_dir, **settings)
    return run_sync(evolve(task, ["first", "second"], config=config))


def record_merge(run_dir):
    """Each component wins one example and harms the other, so only their merge wins both."""

    async def evaluate(candidate, example):
        own = candidate[example] != "seed"
        return len(example) * own - sum(text != "seed" for text in candidate.values())

    async def propose(component, candidate, trials):
        return "tuned" if set(candidate.values()) == {"seed"} else ""

    components = {"first": "seed", "second": "seed"}
    return record_run(run_dir, components, evaluate, propose, max_iterations=12, use_merge=True)


RIGHT_ANSWERS = {"seed": {"kept", "broken"}, "better": {"kept", "mended", "also mended"}}


def record_quiz(run_dir, best="better", **settings):
    """The first proposal fixes two examples and breaks one. The next loses. The last is refused."""
    proposals = iter([best, "a worse idea\nin two lines", "a forbidden idea"])

    async def evaluate(candidate, example):
        name = "better" if candidate["prompt"] == best else candidate["prompt"]
        score = float(example["input"] in RIGHT_ANSWERS.get(name, ()))
        output, feedback = f"{name} answers {example['input']}", f"worth {score}"
        with (call := ModelCall()).reserve(tokens=10, cost=1):
            call.charge(tokens=10, cost=0.00125, model="small")
        return Evaluation(score, output, feedback)

    def examples(*inputs):
        return [{"input": each, "expected": each.upper()} for each in inputs]

    config = EvolutionConfig(
        run_dir=run_dir,
        max_iterations=3,
        reflection_minibatch_size=5,
        candidate_selector="current_best",
        proposal_validator=lambda component, text: "not allowed" if "forbidden" in text else None,
        **settings,
    )
    task = Task({"prompt": "seed"}, evaluate, lambda *_: next(proposals))
    quiz = examples("kept", "mended", "broken", "hard", "also mended")
    return run_sync(evolve(task, quiz, testset=examples("unseen", "unheard"), config=config))


def record_adaptive(run_dir):
    """Scores are graded, and rise with each version. After the seed, the eighth example fails."""
    versions = itertools.count(1)

    async def evaluate(candidate, example):
        version, number = int(candidate["prompt"]), example["id"]
        report_usage(tokens=10, cost=0.000125)
        if version and number == 7:
            raise TimeoutError("no reply")
        feedback = "Undecided: it names two labels" if number == 2 else None
        return Evaluation((1 + number % 2) / 10 + version / 20, "either", feedback)

    def examples(*numbers):
        labels = ["shipping", "returns"]
        return [
            {"id": each, "question": f"Where is order {each}?", "expected": labels[each % 2]}
            for each in range(*numbers)
        ]

    task = Task({"prompt": "0"}, evaluate, lambda *_: str(next(versions)))
    config = EvolutionConfig(run_dir=run_dir, max_iterations=8, search="adaptive")
    sets = examples(100, 112), examples(24)
    return run_sync(evolve(task, *sets, testset=examples(200, 212), config=config))


def record_loop(run_dir, calls, policy=None):
    """Each call is kept. The first goes to a small model, and the others to a large one."""

    def ask(model):
        with (call := ModelCall()).reserve(tokens=100, cost=1):
            call.charge(tokens=100, cost=0.25, model=model)

    with Supervisor(policy, run_dir=run_dir) as run:
        for number in range(calls):
            run.once(number, ask, "large" if number else "small")
        run.once("other", lambda: report_usage(tokens=7, cost=0.125))


def record_calls(run_dir, records, **options):
    with Supervisor(run_dir=run_dir, **options) as run:
        for record in records:
            ModelCall().note(record)
    return run.result


def record_agent(run_dir):
    """One call takes half of the bill. One request is sent 40 times, and four get no answer."""
    loop = make_record(model="small", input_tokens=90, cost=0.01, fingerprint="abc123", seconds=2)
    records = [
        make_record(model="small", input_tokens=9, cost=0.005, labels={"tenant": "acme"}),
        make_record(model="large", input_tokens=9000, output_tokens=500, cost=0.5, seconds=1.5),
        *[loop] * 40,
        *[make_record(model="small", outcome="failed", status=429)] * 3,
        make_record(
            model="large", outcome="lost", input_tokens=50, cost=0.095, estimated=True, seconds=600
        ),
        make_record(model="small", outcome="reused", fingerprint="abc123"),
        make_record(model="banned", outcome="refused", status=403),
    ]
    return record_calls(run_dir, records, kind="command")
