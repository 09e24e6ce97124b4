"""Learns keywords that route a support ticket to a team, from feedback on its mistakes.

No model is needed. To evolve a prompt, call yours in `evaluate` and in `propose`.
"""

import re
import time

from gepa_stoppers import Evaluation, Task, Trial

SEED = "billing: invoice"
COMMON_WORDS = """
    after again all and any are been but can cannot could did does for from get got has have how
    into its just keeps new not now off one only our out please says since still than that the
    them there this too two want was were what when where which why will with would you your
"""


def make_task(latency: float = 0.0) -> Task:
    """`latency` is the seconds that each evaluation waits, as it would for a model."""

    def evaluate(candidate: dict[str, str], example: dict[str, str]) -> Evaluation:
        time.sleep(latency)
        team = route(read_guide(candidate["guide"]), example["input"])
        if team == example["expected"]:
            return Evaluation(1.0, output=team)
        return Evaluation(0.0, output=team, feedback=f"It belongs to {example['expected']}")

    return Task(components={"guide": SEED}, evaluate=evaluate, propose=propose)


def propose(component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
    """Give a misrouted ticket's words to the right team, but drop those that two teams share."""
    guide = read_guide(candidate[component])
    for trial in trials:
        if trial.feedback:
            team = trial.feedback.removeprefix("It belongs to ")
            for word in keywords(trial.example["input"]):
                if guide.setdefault(word, team) != team:
                    del guide[word]
    return write_guide(guide)


def route(guide: dict[str, str], ticket: str) -> str:
    votes = [guide[word] for word in keywords(ticket) if word in guide]
    return max(votes, key=votes.count, default="nobody")


def keywords(ticket: str) -> list[str]:
    common = COMMON_WORDS.split()
    return [word for word in re.findall(r"[a-z]{3,}", ticket.lower()) if word not in common]


def read_guide(text: str) -> dict[str, str]:
    """Each keyword's team, from lines such as `billing: invoice, refund`."""
    rules = re.findall(r"^(\w+): (.+)$", text, re.MULTILINE)
    return {word: team for team, words in rules for word in words.split(", ")}


def write_guide(guide: dict[str, str]) -> str:
    return "\n".join(
        f"{team}: {', '.join(sorted(word for word in guide if guide[word] == team))}"
        for team in sorted(set(guide.values()))
    )
