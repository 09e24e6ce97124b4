"""Asks a model to summarize five reports. It knows nothing of budgets, and saves no work."""

import json
import os
import urllib.request


def ask(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    body = {"model": "stand-in", "messages": messages, "max_tokens": 50}
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {
            "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"],
            "Content-Type": "application/json",
        },
    )
    with urllib.request.urlopen(request) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


for day in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday"):
    report = f"On {day}, all went well. " * 112
    print(f"{day}: {ask(f'Summarize this report. {report}')}", flush=True)
