"""Where each provider's calls would have gone, and the variables that send them to the proxy."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import dotenv

from gepa_stoppers import ConfigurationError
from gepa_stoppers_meter import Provider

from ._address import derived
from ._hosts import Host, checked_url, parse_host
from ._nesting import Outer

_LEAST_SECRET = 16
"""A shorter key is a placeholder for a local server, such as "none", and may be in any text."""
_VERSION = r"/v\d\w*"
_ELSEWHERE = re.compile(
    r"(AZURE(_OPENAI|_AI)?|OPENROUTER|GROQ|MISTRAL|CO(HERE)?|TOGETHER(_?AI)?|FIREWORKS(_AI)?|XAI"
    r"|DEEPSEEK|PERPLEXITY(AI)?|CEREBRAS|MOONSHOT|DASHSCOPE|VOYAGE|SAMBANOVA|DEEPINFRA|CODEX)_API_KEY"
    r"|AZURE_OPENAI_AD_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AWS_ACCESS_KEY_ID|HF_TOKEN"
    r"|GOOGLE_APPLICATION_CREDENTIALS|REPLICATE_API_TOKEN"
)


@dataclass(frozen=True)
class Keys:
    """The real key for each placeholder."""

    real: Mapping[str, str] = field(repr=False)

    def put_back(self, text: str) -> str:
        for placeholder, key in self.real.items():
            text = text.replace(placeholder, key)
        return text

    def take_out(self, content: bytes) -> bytes:
        """Some servers repeat a key that they reject."""
        for placeholder, key in self.real.items():
            if len(key) >= _LEAST_SECRET:
                content = content.replace(key.encode(), placeholder.encode())
        return content


@dataclass(frozen=True)
class Destination:
    """Where the requests to one provider's base URL go, and the keys that may go there."""

    provider: Provider
    base_url: str = field(repr=False)
    version: str
    keys: Keys
    address: str = field(repr=False)
    """`base_url`, or else the address that an enclosing `exec` has for it."""

    def via(self, url: str) -> str:
        """The address to which a request for `url` is sent."""
        return self.address + url.removeprefix(self.base_url)

    def url_of(self, path: str) -> str:
        has_version = re.match(f"(/upload)?{_VERSION}/", path)
        return self.base_url + ("" if has_version else self.version) + path


class Environment:
    """What the user's variables, and the nearest `.env`, say about the providers."""

    def __init__(
        self, providers: Sequence[Provider], variables: Mapping[str, str], *, intercepts: bool
    ) -> None:
        self._variables, self._intercepts, self._outer = variables, intercepts, Outer.read()
        self._dotenv_path = dotenv.find_dotenv(usecwd=True)
        self._dotenv = _read_dotenv(self._dotenv_path)
        self._providers = [each for each in providers if each.url_variables]
        self.hosts: list[Host] = list(self._outer.hosts)
        """Those that the variables name."""
        self.owners: dict[str, Provider] = {}
        """The provider that is at each URL that they name."""
        self.destinations = list(filter(None, map(self._destination, self._providers)))
        self.keys = self._keys(*self._routed())

    def for_command(self, proxy: str) -> dict[str, str]:
        changed = dict(self._variables)
        names = _key_variables(self._routed())
        for placeholder, key in self.keys.real.items():
            for name, value in self._variables.items():
                if value.strip() == key and (name in names or len(key) >= _LEAST_SECRET):
                    changed[name] = placeholder
        for each in self.destinations:
            for name in each.provider.url_variables:
                is_avoided = self._intercepts and name in each.provider.avoided_variables
                if name in self._variables or not is_avoided:
                    changed[name] = proxy + each.provider.name
        return changed

    def keys_of_other_providers(self) -> list[str]:
        """The variables whose calls only interception would see."""
        found = (
            name for name, key in self._variables.items() if key and _ELSEWHERE.fullmatch(name)
        )
        return sorted(set(found).difference(_key_variables(self._routed())))

    def _routed(self) -> list[Provider]:
        """Those whose keys can be kept from the command, since the proxy will put them back."""
        return self._providers if self._intercepts else [it.provider for it in self.destinations]

    def _keys(self, *providers: Provider) -> Keys:
        found = _set_in(self._variables, _key_variables(providers)).values()
        return Keys({f"gepa-stoppers-stand-in-{derived(f'key {key}')[:24]}": key for key in found})

    def _destination(self, provider: Provider) -> Destination | None:
        """None unless it is sure that the command's calls would have gone there."""
        exported = _set_in(self._variables, provider.url_variables)
        in_dotenv = _set_in(self._dotenv, provider.url_variables)
        for name, url in in_dotenv.items():
            if not exported and not (self._intercepts and url.lower().startswith("https://")):
                raise ConfigurationError(
                    f"{self._dotenv_path} sets {name}, and its calls cannot be intercepted. Export "
                    "that variable and its key first, as with: set -a; . ./.env"
                )
        placed = {f"{name} in {self._dotenv_path}": url for name, url in in_dotenv.items()}
        for place, url in (exported | placed).items():
            if url.lower().startswith("https://"):
                self.hosts.append(parse_host(url, place))
                self.owners[_split(provider, url)[0]] = provider
        has_key = _set_in(self._dotenv, provider.key_variables) or self._keys(provider).real
        if not exported and (in_dotenv or not (has_key and provider.default_url)):
            return None
        address, version = _upstream(provider, exported)
        base_url, version = self._outer.urls.get(address, (address, version))
        return Destination(provider, base_url, version, self._keys(provider), address)


def _key_variables(providers: Sequence[Provider]) -> list[str]:
    return [name for each in providers for name in each.key_variables]


def _set_in(variables: Mapping[str, str | None], names: Sequence[str]) -> dict[str, str]:
    return {name: text for name in names if (text := (variables.get(name) or "").strip())}


def _read_dotenv(path: str) -> Mapping[str, str | None]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return dotenv.dotenv_values(stream=file)
    except OSError:  # There is none, or the command can't read it either.
        return {}


def _upstream(provider: Provider, urls: Mapping[str, str]) -> tuple[str, str]:
    """The base URL, and the version for requests that name none."""
    for name, url in urls.items():
        _check(name, url)
    found = [_split(provider, url) for url in urls.values()] or [
        _split(provider, provider.default_url)
    ]
    if len({base_url for base_url, _ in found}) > 1:
        raise ConfigurationError(
            f"{' and '.join(urls)} name different servers, so it is not known where a call and "
            "its key should go. Unset one, or make them the same."
        )
    return found[0][0], next((version for _, version in found if version), provider.version)


def _split(provider: Provider, url: str) -> tuple[str, str]:
    url = url.rstrip("/")
    found = provider.version and re.search(f"({_VERSION})(/messages)?$", url)
    return (url[: found.start()], found[1]) if found else (url, "")


def _check(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and checked_url(url).absolute
    except ValueError:
        is_usable = False
    if not is_usable or parts.query or parts.fragment:  # The value is not shown: it may hold a key.
        raise ConfigurationError(f"{name} should be an http or https URL, with no query")
