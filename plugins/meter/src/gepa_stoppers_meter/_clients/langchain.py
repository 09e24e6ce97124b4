"""LangChain's async calls take a `Stopped` for the model's reply, and fail as they read that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gepa_stoppers import Stopped

from .patching import Patch


def patches(chat_models: Any) -> Iterator[Patch]:
    async def stoppable(original: Any, _: object, args: Any, kwargs: Any) -> Any:
        try:
            return await original(*args, **kwargs)
        except AttributeError as error:
            if isinstance(error.obj, Stopped):
                raise error.obj from None
            raise

    yield Patch(chat_models.BaseChatModel, "agenerate", stoppable)
