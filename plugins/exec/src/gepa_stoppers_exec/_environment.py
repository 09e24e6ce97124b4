"""Where each provider's calls would have gone, and the environment that sends them to the proxy."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from gepa_stoppers import ConfigurationError
from gepa_stoppers_meter import Provider

_LEAST_SECRET = 16
"""A shorter key is a placeholder for a local server, such as "none", and may be in any text."""
_VERSION = r"/v\d\w*"
_UNMETERED = re.compile(
    r"(AZURE(_OPENAI|_AI)?|OPENROUTER|GROQ|MISTRAL|CO(HERE)?|TOGETHER(_?AI)?|FIREWORKS(_AI)?|XAI"
    r"|DEEPSEEK|PERPLEXITY(AI)?|CEREBRAS|MOONSHOT|DASHSCOPE|VOYAGE|SAMBANOVA|DEEPINFRA)_API_KEY"
    r"|AZURE_OPENAI_AD_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AWS_ACCESS_KEY_ID|HF_TOKEN"
    r"|GOOGLE_APPLICATION_CREDENTIALS|REPLICATE_API_TOKEN"
)


@dataclass(frozen=True)
class Destination:
    """One provider's fixed upstream, and the keys that may go there."""

    provider: Provider
    base_url: str = field(repr=False)
    version: str
    keys: Mapping[str, str] = field(repr=False)
    """The real key for each stand-in."""

    def url_of(self, path: str) -> str:
        has_version = re.match(f"(/upload)?{_VERSION}/", path)
        return self.base_url + ("" if has_version else self.version) + path

    def with_real_keys(self, text: str) -> str:
        for stand_in, key in self.keys.items():
            text = text.replace(stand_in, key)
        return text

    def without_real_keys(self, content: bytes) -> bytes:
        """Some servers repeat a key that they reject."""
        for stand_in, key in self.keys.items():
            if len(key) >= _LEAST_SECRET:
                content = content.replace(key.encode(), stand_in.encode())
        return content


def destinations_of(
    providers: Sequence[Provider], environment: Mapping[str, str]
) -> list[Destination]:
    """For each provider whose server is known, and whose clients can be sent to the proxy."""
    stand_ins: dict[str, str] = {}  # One key may serve two providers, as at a gateway.
    destinations = []
    for provider in providers:
        base_url, version = _upstream(provider, environment)
        if not (provider.url_variables and base_url):
            continue
        found = filter(None, (environment.get(name, "").strip() for name in provider.key_variables))
        keys = {stand_ins.setdefault(key, _stand_in()): key for key in found}
        destinations.append(Destination(provider, base_url, version, keys))
    return destinations


def for_command(
    environment: Mapping[str, str], destinations: Sequence[Destination], proxy: str
) -> dict[str, str]:
    changed = dict(environment)
    for destination in destinations:
        for stand_in, key in destination.keys.items():
            for name, value in environment.items():
                is_secret = name in destination.provider.key_variables or len(key) >= _LEAST_SECRET
                if is_secret and value.strip() == key:
                    changed[name] = stand_in
        changed |= dict.fromkeys(
            destination.provider.url_variables, proxy + destination.provider.name
        )
    for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = environment.get(name) or environment.get(other)
        changed[name] = "*" if hosts == "*" else ",".join(filter(None, [hosts, "127.0.0.1"]))
    return changed


def refuse_urls_in_dotenv(providers: Sequence[Provider], environment: Mapping[str, str]) -> None:
    """Our variable would win over the file's, and the file's key would go to the wrong server.

    For a provider with no default URL we would set none, and its calls would go round the proxy.
    """
    try:
        text = Path(".env").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return
    for names in filter(None, (each.url_variables for each in providers)):
        found = re.search(rf"^\s*(?:export\s+)?({'|'.join(names)})[ \t]*=[ \t]*\S", text, re.M)
        if found and not any(map(environment.get, names)):
            raise ConfigurationError(
                f".env sets {found[1]}, but the proxy forwards only to what the environment names. "
                "Export that variable and its key first, as with: set -a; . ./.env"
            )


def unmetered_keys(
    destinations: Sequence[Destination], environment: Mapping[str, str]
) -> list[str]:
    metered = {name for each in destinations for name in each.provider.key_variables}
    found = (name for name, key in environment.items() if key and _UNMETERED.fullmatch(name))
    return sorted(set(found) - metered)


def _upstream(provider: Provider, environment: Mapping[str, str]) -> tuple[str, str]:
    """The base URL, and the version for requests that name none."""
    bases, version = {}, provider.version
    for name in provider.url_variables:
        if url := environment.get(name, "").strip().rstrip("/"):
            _check(name, url)
            if provider.version and (found := re.search(f"({_VERSION})(/messages)?$", url)):
                url, version = url[: found.start()], found[1]
            bases[name] = url
    if len(set(bases.values())) > 1:
        raise ConfigurationError(
            f"{' and '.join(bases)} name different servers, so it is not known where a call and "
            "its key should go. Unset one, or make them the same."
        )
    return next(iter(bases.values()), provider.default_url), version


def _check(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or parts.query or parts.fragment:  # The value is not shown: it may hold a key.
        raise ConfigurationError(f"{name} should be an http or https URL, with no query")


def _stand_in() -> str:
    return f"gepa-stoppers-stand-in-{secrets.token_hex(12)}"
