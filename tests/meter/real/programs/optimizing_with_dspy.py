"""Has dspy.GEPA teach a model where to send tickets, and prints what came of it as JSON."""

import json

import dspy

TEAMS = {
    "refund": "billing",
    "invoice": "billing",
    "password": "accounts",
    "username": "accounts",
    "parcel": "shipping",
    "address": "shipping",
}


def tickets(form):
    examples = (dspy.Example(ticket=form.format(topic), team=team) for topic, team in TEAMS.items())
    return [example.with_inputs("ticket") for example in examples]


def metric(gold, prediction, trace=None, pred_name=None, pred_trace=None):
    topic = next(topic for topic in TEAMS if topic in gold.ticket)
    feedback = f"Send {topic} to {gold.team}."
    return dspy.Prediction(score=float(prediction.team == gold.team), feedback=feedback)


def slogans():
    return [lm("Suggest a slogan.")[0] for _ in range(3)]


lm = dspy.LM("openai/gpt-4o-mini", max_tokens=200, cache=False)
dspy.configure(lm=lm)
first_slogans = slogans()
optimizer = dspy.GEPA(metric, max_metric_calls=120, reflection_lm=lm, num_threads=4, seed=0)
best = optimizer.compile(
    dspy.Predict("ticket -> team"),
    trainset=tickets("Help with my {}") + tickets("Wrong {}"),
    valset=tickets("Where is my {}?") + tickets("Change my {}"),
)
print(json.dumps({"program": best.dump_state(), "slogans": first_slogans + slogans()}))
