"""The few requests that this plugin makes, and what their failures mean."""

from __future__ import annotations

import ssl
import textwrap
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import anyio
import httpx2
from lightkube import ApiError, AsyncClient, ConfigError, SingleConfig
from lightkube.config.client_adapter import verify_cluster
from lightkube.core.resource import Resource, api_info
from lightkube.models.authorization_v1 import ResourceAttributes, SelfSubjectAccessReviewSpec
from lightkube.resources.authorization_v1 import SelfSubjectAccessReview
from lightkube.resources.core_v1 import Event

from gepa_stoppers import ConfigurationError, EvolutionError

from ._environment import credentials, own_namespace

R = TypeVar("R", bound=Resource)

_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.GONE, HTTPStatus.TOO_MANY_REQUESTS)


class ClusterUnavailable(EvolutionError):
    """A failure that may pass. As a ConfigurationError, it would fail a Job for good."""


@dataclass(frozen=True)
class Target(Generic[R]):
    """One object in the cluster, which need not exist."""

    kind: type[R]
    name: str
    namespace: str | None = None

    def __str__(self) -> str:
        return f"{self.kind.__name__} {self.path}"

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def action(self, verb: str) -> str:
        """A request for this object, in the words of an RBAC rule."""
        return f"{verb} {api_info(self.kind).plural} ({self.path})"


class Cluster:
    """Every failure is a ConfigurationError or a ClusterUnavailable that names the request."""

    def __init__(self, purpose: str, namespace: str | None) -> None:
        try:
            self._client: Any = _client_for(credentials())
        except Exception as error:
            raise ConfigurationError(
                f"cannot {purpose}: no usable Kubernetes credentials ({_cause(error)}). "
                "Run in a pod that has a ServiceAccount token, or set KUBECONFIG."
            ) from None
        self.namespace: str = namespace or own_namespace() or self._client.namespace
        self._server = self._client.config.cluster.server.rpartition("@")[2]

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._client.close()

    async def find(self, target: Target[R]) -> tuple[R | None, str]:
        """The object if it exists, and the version to watch it from."""
        # Unlike a get, a list gives a version even where there is no object yet.
        with self._explaining(target.action("list")):
            listing = self._client.list(target.kind, **_selecting(target))
            found = [each async for each in listing]
            return found[0] if found else None, listing.resourceVersion

    async def require(self, target: Target[R]) -> R:
        found, _ = await self.find(target)
        if found is None:
            raise ConfigurationError(f"{target} does not exist")
        return found

    async def changes(self, target: Target[R], version: str) -> AsyncGenerator[R | None, None]:
        """The object after each change since `version`, or None once it is deleted."""
        with self._explaining(target.action("watch")):
            events = self._client.watch(target.kind, resource_version=version, **_selecting(target))
            async with aclosing(events):
                async for change, found in events:
                    yield None if change == "DELETED" else found

    async def require_watch(self, target: Target[R]) -> None:
        """Ask for leave to watch, since a watch that works says nothing until there is a change."""
        kind = api_info(target.kind)
        wanted = ResourceAttributes(
            verb="watch",
            group=kind.resource.group,
            resource=kind.plural,
            name=target.name,
            namespace=target.namespace,
        )
        question = SelfSubjectAccessReview(
            spec=SelfSubjectAccessReviewSpec(resourceAttributes=wanted)
        )
        with self._explaining(target.action("watch")):
            answer = await self._client.create(question)
        if not answer.status.allowed:
            raise ConfigurationError(
                f"cannot {target.action('watch')}: no role of these credentials allows it"
            )

    async def post(self, event: Event) -> None:
        with self._explaining(f"create events (in {self.namespace})"):
            await self._client.create(event, namespace=self.namespace)

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            # An error in a watch's stream has only the first, and a proxy's only the second.
            code = error.status.code or error.response.status_code
            transient = code in _TRANSIENT or code >= HTTPStatus.INTERNAL_SERVER_ERROR
            kind = ClusterUnavailable if transient else ConfigurationError
            said = textwrap.shorten(str(error), 400)
            raise kind(f"cannot {action}: {self._server} answered {code}: {said}") from None
        except Exception as error:  # lightkube lets its HTTP, TLS and JSON libraries' errors out.
            raise ClusterUnavailable(
                f"cannot {action}: no usable answer from {self._server} ({_cause(error)})"
            ) from None


def _selecting(target: Target[R]) -> dict[str, object]:
    # RBAC applies a rule's resourceNames to a list or a watch that selects by name.
    return {"namespace": target.namespace, "fields": {"metadata.name": target.name}}


def _cause(error: BaseException) -> str:
    """Most libraries' messages are left out, as they may quote a kubeconfig or a token."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, ConfigError | OSError) and str(link):
            return str(link)
        link = link.__cause__ or link.__context__
    return type(error).__name__


def _client_for(config: SingleConfig) -> AsyncClient:
    """A client that trusts the cluster's certificate authority as kubectl does."""
    if not (config.cluster.certificate_auth or config.cluster.certificate_auth_data):
        return AsyncClient(config)
    assert config.user
    context = verify_cluster(config.cluster, config.user, config.abs_file)
    # Since 3.13, Python demands extensions that the authorities of older EKS and MicroK8s clusters
    # lack. Without this flag, it still checks the signatures, the dates and the host's name.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return AsyncClient(config, transport=_Transport(context))


class _Transport(httpx2.AsyncBaseTransport):
    """A transport is the only way to give lightkube an SSL context.

    This one sends through a client, because httpx's own transports ignore HTTPS_PROXY and NO_PROXY.
    """

    def __init__(self, context: ssl.SSLContext) -> None:
        self._client = httpx2.AsyncClient(verify=context)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The request has its credentials already, and the base Auth leaves them as they are.
        return await self._client.send(request, stream=True, auth=httpx2.Auth())

    async def aclose(self) -> None:
        await self._client.aclose()
