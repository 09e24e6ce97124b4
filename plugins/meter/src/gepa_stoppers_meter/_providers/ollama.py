from __future__ import annotations

from .._formats.ollama import Embed, Generate
from .base import Provider


class Ollama(Provider):
    formats = (Generate(), Embed())
