"""One offline HTML page about a run."""

from .page import write_report

__all__ = ["write_report"]
