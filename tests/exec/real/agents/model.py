"""Has the fake provider play a coding agent's model, which reads one file a turn.

It has a prompt cache, as the real ones do. That is the hard case for a budget: a call costs little,
but the next may miss the cache, and so has to be reserved at the full rate.
"""

import json
import os
import random
import re
import string
from urllib.parse import urlsplit

from tests.meter.provider import Reply
from tests.meter.wire import gemini, messages, responses
from tests.meter.wire.routes import route_of
from tests.meter.wire.turn import compact

# US dollars per million tokens: of new input, of input from the cache, and of output.
# Anthropic and OpenAI store all of an agent's new input, so their first rate is that of a write.
_PRICES = {
    "claude-opus-5-6": (5, 0.2, 20),
    "claude-sonnet-5-6": (2.5, 0.1, 10),
    "gpt-6.3-astra": (10, 0.4, 40),
    "gemini-3.1-pro-preview-customtools": (2, 0.2, 12),
    "gemini-3-flash-preview": (0.5, 0.05, 3),
    "gemini-3.5-flash-lite": (0.3, 0.03, 2.5),
}
_GEMINIS_LONG_CONTEXT, _GEMINIS_LONG_PRICES = 200_000, (4, 0.4, 18)
_BYTES_IN_A_TOKEN = 4
_WORDS_IN_A_REPLY = 400
_PARTS = ("tools", "system", "systemInstruction", "instructions", "messages", "contents", "input")
_VERDICTS = {
    "complexity_reasoning": "It is a long task.",
    "complexity_score": 90,
    "unproductive_state_analysis": "It is getting on.",
    "unproductive_state_confidence": 0,
}
"""Gemini CLI also asks which model to use, and whether the conversation is in a loop."""


class Model:
    def __init__(self):
        self.files = iter(())
        """Those to read. It gives its answer when there are no more."""
        self.has_read = []
        self._last_prompts = {}
        self._random = random.Random(0)

    def __call__(self, request):
        return self.billed(request, self.reply(request))

    def reply(self, request):
        wire, body = _route(request).wire, request.body
        if body.get("generationConfig", {}).get("responseMimeType") == "application/json":
            return Reply(json.dumps(_VERDICTS))
        if (file := next(self.files, None)) is None:
            return Reply("All done.")
        self.has_read.append(file)
        script = f"text((await tools.exec_command({{cmd: 'cat {file}'}})).output)"
        calls = {
            messages: ("Bash", {"command": f"cat {file}"}),
            responses: ("exec", responses.Freeform(script)),
            gemini: ("read_file", {"file_path": file}),
        }
        # Gemini CLI ends a turn whose text repeats itself.
        words = (self._random.sample(string.ascii_lowercase, 3) for _ in range(_WORDS_IN_A_REPLY))
        return Reply(" ".join(map("".join, words)), [calls[wire]])

    def billed(self, request, reply):
        route, body = _route(request), request.body
        model = route.model or body["model"]
        prompt = "".join(compact(body[part]) for part in _PARTS if part in body)
        prompt = re.sub(r',?"cache_control":\{.*?\}', "", prompt)
        known = os.path.commonprefix([prompt, self._last_prompts.get(model, "")])  # noqa: RUF071
        self._last_prompts[model] = prompt
        read, cached = len(prompt) // _BYTES_IN_A_TOKEN, len(known) // _BYTES_IN_A_TOKEN
        wanted = len(reply.text.split()) + len(reply.calls)
        written = min(wanted, route.wire.cap(body)[1] or wanted)
        is_long = "pro" in model and read > _GEMINIS_LONG_CONTEXT
        new, old, output = _GEMINIS_LONG_PRICES if is_long else _PRICES[model]
        reply.cost = ((read - cached) * new + cached * old + written * output) / 1e6
        reply.extra_usage = _usage(read, cached, written)[route.wire]
        return reply


def _route(request):
    return route_of(request.method, urlsplit(request.path).path)


def _usage(read, cached, written):
    return {
        messages: {
            "input_tokens": 0,
            "cache_creation_input_tokens": read - cached,
            "cache_read_input_tokens": cached,
        },
        responses: {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": read - cached},
            "total_tokens": read + written,
        },
        gemini: {
            "promptTokenCount": read,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": read}],
            "cachedContentTokenCount": cached,
            "totalTokenCount": read + written,
        },
    }
