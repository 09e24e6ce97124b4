"""The hosts, URLs and proxy variables that `exec` reads. Its command makes no connection."""

import shutil
from pathlib import Path
from random import Random

import trustme

from .mutating import mutated_word
from .running import run_command

_HOSTS = ["llm.example.test", "*.example.test:8443", "https://me:pw@llm.test/v1", "[::1]:8443"]
_VARIABLES = {
    "NO_PROXY": ["localhost,.example.test, *.openai.com:443", "192.0.2.0/24,[::1],*"],
    "HTTPS_PROXY": ["http://me:pw@proxy.test:3128", "socks5h://proxy.test", "proxy.test:80"],
    "OPENAI_BASE_URL": ["https://llm.example.test:8443/v1", "http://me:pw@192.0.2.1/api/v1/"],
}


def try_one(rng: Random, folder: Path) -> None:
    given = {name: rng.choice(values) for name, values in (_VARIABLES | {"host": _HOSTS}).items()}
    name = rng.choice([*given, "host"])
    given[name] = mutated_word(rng, given[name])
    if not (roots := folder / "roots.pem").exists():  # The usual ones are slow to copy.
        trustme.CA().cert_pem.write_to_path(roots)
    given |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(roots))
    given |= {"HOME": str(folder), "OPENAI_API_KEY": "made-up"}
    run_command("exec", f"--host={given.pop('host')}", "--", shutil.which("true"), **given)
