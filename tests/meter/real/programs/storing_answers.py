"""Stores whatever each question comes to, errors too, and works on until it is killed."""

import signal
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI
from with_openai import chat


def store(number):
    try:
        answer = chat(client, number)
    except Exception as error:
        answer = repr(error)
    answers.write(f"{answer}\n".encode())


signal.signal(signal.SIGTERM, signal.SIG_IGN)
with (
    open("answers.txt", "ab", buffering=0) as answers,
    OpenAI(max_retries=0) as client,
    ThreadPoolExecutor(16) as pool,
):
    pool.map(store, range(1000))
