"""Where each provider's calls would have gone, and the variables that send them to the proxy."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import dotenv

from gepa_stoppers import ConfigurationError
from gepa_stoppers_meter import Provider

from ._address import derived
from ._hosts import Host, checked_url, parse_host
from ._nesting import Outer

_LEAST_SECRET = 16
"""A shorter key is a placeholder for a local server, such as "none", and may be in any text."""
_VERSION = r"/v\d\w*"
_ISSUED_KEY = re.compile(
    r"(sk-(or|ant|proj)-|AIza|gsk_|xai-|pplx-|nvapi-|csk-|fw_|hf_|tgp_|vck_|ghp_|github_pat_).+"
    r"|(sk-)?[A-Za-z0-9]{32,}(\.[A-Za-z0-9]+)?"
)
"""The shapes of providers' keys. Some have a prefix, and DeepSeek's or Mistral's have none."""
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
    is_assumed: bool
    """The user set no URL, so this is the provider's default. The program's own may differ."""

    def is_wrong_for(self, key: str) -> bool:
        return self.is_assumed and _is_anothers(self.keys.put_back(key), self.provider)

    def via(self, url: str) -> str:
        """The address to which a request for `url` is sent."""
        return self.address + url.removeprefix(self.base_url)

    def url_of(self, path: str) -> str:
        has_version = re.match(f"(/upload)?{_VERSION}/", path)
        return self.base_url + ("" if has_version else self.version) + path


class Environment:
    """What the user's variables, and the `.env` files that a command may load, say of providers."""

    def __init__(
        self,
        providers: Sequence[Provider],
        variables: Mapping[str, str],
        command: Sequence[str],
        *,
        intercepts: bool,
    ) -> None:
        self._variables, self._intercepts, self._outer = variables, intercepts, Outer.read()
        self._dotenvs = {path: _read_dotenv(path) for path in _dotenv_paths(command)}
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
            changed |= dict.fromkeys(self._to_set(each.provider), proxy + each.provider.name)
        return changed

    def keys_of_other_providers(self) -> list[str]:
        """The variables whose calls only interception would see."""
        found = (
            name for name, key in self._variables.items() if key and _ELSEWHERE.fullmatch(name)
        )
        return sorted(set(found).difference(_key_variables(self._routed())))

    def _to_set(self, provider: Provider) -> Sequence[str]:
        """The first variable is its SDK's, which pays no heed to a URL in any of the others."""
        names, given = provider.url_variables, _set_in(self._variables, provider.url_variables)
        if not self._intercepts:
            return names
        if given and names[0] not in given:
            return list(given)
        return [it for it in names if it in self._variables or it not in provider.avoided_variables]

    def _routed(self) -> list[Provider]:
        """Those whose keys can be kept from the command, since the proxy will put them back."""
        return self._providers if self._intercepts else [it.provider for it in self.destinations]

    def _keys(self, *providers: Provider) -> Keys:
        found = _set_in(self._variables, _key_variables(providers)).values()
        return Keys({f"gepa-stoppers-stand-in-{derived(f'key {key}')[:24]}": key for key in found})

    def _destination(self, provider: Provider) -> Destination | None:
        """None unless it is sure that the command's calls would have gone there."""
        exported = _set_in(self._variables, provider.url_variables)
        in_dotenv = {
            f"{path} sets {name}": url
            for path, values in self._dotenvs.items()
            for name, url in _set_in(values, provider.url_variables).items()
        }
        # No call can reach a line that is left from a template, such as `https://<your-host>`.
        real = {place: url for place, url in in_dotenv.items() if _is_a_url(url)}
        for place, url in (real if self._intercepts else in_dotenv).items():
            if not exported and not (self._intercepts and url.lower().startswith("https://")):
                raise ConfigurationError(
                    f"{place}, and its calls cannot be intercepted. Export that variable and its "
                    "key first, as with: set -a; . ./.env"
                )
        for place, url in (exported | real).items():
            if url.lower().startswith("https://"):
                self.hosts.append(parse_host(url, place))
                self.owners[_split(provider, url)[0]] = provider
        if not exported and (in_dotenv or not (provider.default_url and self._has_key(provider))):
            return None
        address, version = _upstream(provider, exported)
        base_url, version = self._outer.urls.get(address, (address, version))
        return Destination(provider, base_url, version, self._keys(provider), address, not exported)

    def _has_key(self, provider: Provider) -> bool:
        sources = (self._variables, *self._dotenvs.values())
        keys = [key for each in sources for key in _set_in(each, provider.key_variables).values()]
        has_anothers = any(_is_anothers(key, provider) for key in keys)
        return bool(keys) and not (self._intercepts and has_anothers)


def _is_anothers(key: str, provider: Provider) -> bool:
    return bool(_ISSUED_KEY.fullmatch(key)) and not re.search(provider.key_pattern, key)


def _key_variables(providers: Sequence[Provider]) -> list[str]:
    return [name for each in providers for name in each.key_variables]


def _set_in(variables: Mapping[str, str | None], names: Sequence[str]) -> dict[str, str]:
    return {name: text for name in names if (text := (variables.get(name) or "").strip())}


def _dotenv_paths(command: Sequence[str]) -> list[Path]:
    """The nearest to the working folder, and to each script, which is where python-dotenv looks."""
    scripts = (Path(word) for word in command if word.endswith(".py") and os.path.isfile(word))
    nearest = []
    for start in (Path.cwd(), *(each.absolute().parent for each in scripts)):
        candidates = (folder / ".env" for folder in (start, *start.parents))
        nearest.append(next(filter(os.path.isfile, candidates), None))
    return list(filter(None, nearest))


def _read_dotenv(path: Path) -> Mapping[str, str | None]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return dotenv.dotenv_values(stream=file)
    except OSError:  # The command can't read it either.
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


def _is_a_url(text: str) -> bool:
    try:
        return checked_url(text).scheme in ("http", "https")
    except ValueError:
        return False


def _check(name: str, url: str) -> None:
    if not _is_a_url(url) or re.search("[?#]", url):  # The value is not shown: it may hold a key.
        raise ConfigurationError(f"{name} should be an http or https URL, with no query")
