"""Runs a command beside a stand-in for OpenAI's API, which listens on loopback and has no model.

    python stand_in.py gepa-stoppers exec --prices 5,20 --stop max_cost=0.05 -- python agent.py

The command gets a made-up key, and none of your own keys, base URLs, proxies or house limits.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PASSED_ON = re.compile(
    r"PATH|HOME|LANG|LC_\w+|TERM|NO_COLOR|TMPDIR|XDG_STATE_HOME|LD_LIBRARY_PATH|PYTHON\w+"
    r"|SYSTEMROOT|TEMP|USERPROFILE|LOCALAPPDATA|GEPA_STOPPERS_DISABLE"
)
PORT_FILE = Path(__file__).with_name("port.txt")

answered: list[str] = []


class Provider(BaseHTTPRequestHandler):
    """Counts a prompt's words, and bills a token for each character."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][-1]["content"]
        answer = f"I read {len(prompt.split())} words."
        message = {"role": "assistant", "content": answer}
        reply = {
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(answer)},
        }
        answered.append(prompt)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def listen() -> ThreadingHTTPServer:
    """On the last run's port if it is free, since `exec` reuses a reply only for the same URL."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", int(PORT_FILE.read_text())), Provider)
    except (OSError, ValueError):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    PORT_FILE.write_text(str(server.server_port))
    return server


def main(command: list[str]) -> int:
    server = listen()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    variables = {name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)}
    variables["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
    variables["OPENAI_API_KEY"] = "made-up"
    variables["NO_PROXY"] = "127.0.0.1"  # Or else Python may use the system's own proxy settings.
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C reaches the command too, and ends it.
    status = subprocess.call(command, env=variables)
    print(f"Calls that reached the stand-in: {len(answered)}. Exit status: {status}.")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
