"""The command that runs under `exec`. It asks numbered questions, and logs each answer.

Arguments: the log, how many questions, how many at once, and perhaps an HTTPS URL. That stands for
one in a program's code, whose calls only the proxy would see. It imports little, to start quickly.
"""

import base64
import json
import os
import sys
import threading
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

LOG, COUNT, AT_ONCE = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
URL = urlsplit(sys.argv[4] if sys.argv[4:] else os.environ["OPENAI_BASE_URL"])


def connect() -> HTTPConnection:
    if URL.scheme == "http":
        return HTTPConnection(URL.netloc)
    proxy = urlsplit(os.environ["HTTPS_PROXY"])
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    connection = HTTPSConnection(proxy.hostname, proxy.port)
    connection.set_tunnel(URL.netloc, headers={"Proxy-Authorization": f"Basic {login}"})
    return connection


def ask(connection: HTTPConnection, question: int) -> str:
    messages = [{"role": "user", "content": str(question)}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "max_tokens": 10})
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connection.request("POST", f"{URL.path}/chat/completions", body, headers)
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]


def ask_each(questions: range) -> None:
    connection = connect()
    for question in questions:
        answer = ask(connection, question)
        with open(LOG, "a") as file:
            file.write(f"{question} {answer}\n")


if __name__ == "__main__":
    threading.excepthook = lambda _: os._exit(1)  # `exec` has refused a call, or been killed.
    for first in range(AT_ONCE):
        threading.Thread(target=ask_each, args=[range(first, COUNT, AT_ONCE)]).start()
