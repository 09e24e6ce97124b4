"""The root certificates that the command's clients trust, and that `exec` trusts upstream."""

from __future__ import annotations

import configparser
import contextlib
import functools
import os
import re
import ssl
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import certifi
import platformdirs

_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END [A-Z ]+-----")
_ONLY_IF_SET = ("CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE", "HTTPLIB2_CA_CERTS")
"""Without these, their clients fall back on one of the variables that are always set."""
_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", *_ONLY_IF_SET)


def trust_variables(environment: Mapping[str, str], ours: bytes, folder: Path) -> dict[str, str]:
    """Each names a new file, with the roots that its clients would have had, and ours."""
    given = {name: [environment[name]] for name in _VARIABLES if environment.get(name)}
    usual = _usual(environment)
    sources = {"SSL_CERT_FILE": usual, "NODE_EXTRA_CA_CERTS": []} | given
    for_requests = given.get("REQUESTS_CA_BUNDLE") or given.get("CURL_CA_BUNDLE") or usual
    # Once this variable is set, pip ignores its own setting.
    sources["REQUESTS_CA_BUNDLE"] = [*for_requests, *_of_pip(environment)]
    paths = {name: folder / f"{name.lower()}.pem" for name in sources}
    for name, path in paths.items():
        roots = dict.fromkeys(root for source in sources[name] for root in _read(source))
        path.write_bytes(b"\n".join([*roots, ours]))
    return {name: str(path) for name, path in paths.items()}


def client_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts a server if any of the command's clients would have."""
    context = ssl.create_default_context()
    # From 3.13, Python by default refuses many companies' roots, which other clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    paths = [environment[name] for name in _VARIABLES if environment.get(name)]
    for path in paths if environment.get("SSL_CERT_FILE") else [*paths, certifi.where()]:
        with contextlib.suppress(OSError):  # Its clients can't read it either.
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
    return context


def _usual(environment: Mapping[str, str]) -> list[str]:
    """Clients differ on whether they trust the system's roots or certifi's."""
    system = ssl.get_default_verify_paths()
    folders = environment.get("SSL_CERT_DIR") or system.openssl_capath
    return [system.openssl_cafile, certifi.where(), *folders.split(os.pathsep)]


def _of_pip(environment: Mapping[str, str]) -> Iterator[str]:
    """What its `cert` option is set to, in any of the places where it looks."""
    yield environment.get("PIP_CERT", "")
    folders = [
        *("/etc", platformdirs.site_config_dir("pip"), platformdirs.user_config_dir("pip")),
        *(os.path.expanduser("~/.pip"), environment.get("VIRTUAL_ENV", sys.prefix)),
    ]
    files = [environment.get("PIP_CONFIG_FILE", ""), *(f"{each}/pip.conf" for each in folders)]
    for file in files:
        settings = configparser.RawConfigParser()
        with contextlib.suppress(configparser.Error, UnicodeError):
            settings.read(file)
        yield from (os.path.expanduser(section.get("cert", "")) for section in settings.values())


@functools.cache
def _read(name: str) -> list[bytes]:
    """The certificates in a file or a folder. A bundle may hold a key too, which is not copied."""
    roots: list[bytes] = []
    for file in sorted(Path(name).glob("*.[0-9]")) if os.path.isdir(name) else [Path(name)]:
        with contextlib.suppress(OSError):
            roots += _CERTIFICATE.findall(file.read_bytes())
    return roots
