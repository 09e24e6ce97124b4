"""Stoppers that read the score, between iterations."""

from ._plateau import PlateauStopper
from ._regression import RegressionStopper
from ._threshold import ScoreThresholdStopper

__all__ = ["PlateauStopper", "RegressionStopper", "ScoreThresholdStopper"]
