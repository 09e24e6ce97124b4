"""The runs in `fixtures/`, as release 0.1.0 left them when it was killed. Change none of them."""

from tests.meter.provider import KEY, Reply

DATA = "id,input,expected\n" + "".join(
    f"{n},ticket {n % 40},{('billing', 'shipping')[n % 4 == 0]}\n" for n in range(50)
)
RUNS = {
    "defaults": ("", ""),
    "split": ("split = { val = 0.2, test = 0.2 }", 'scorer = "choice"'),
}
REPLIES = ["billing", "Billing.", "This is **billing**, not **shipping**."]


def respond(request):
    return Reply(REPLIES[int(request.body["messages"][-1]["content"].split()[-1]) % 3])


def write(folder, name, base_url):
    top, task = RUNS[name]
    (folder / "data.csv").write_text(DATA)
    (folder / "run.toml").write_text(
        f'trainset = "data.csv"\nrun_dir = "run"\n{top}\n'
        "evolution = { max_iterations = 0, max_concurrent_evals = 1 }\n"
        '[task]\nuse = "gepa_stoppers_llm:Agent"\ninstruction = "Name the team."\n'
        f'model = {{ name = "openai:gpt-4o-mini", base_url = "{base_url}", api_key = "{KEY}" }}\n'
        + task
    )
