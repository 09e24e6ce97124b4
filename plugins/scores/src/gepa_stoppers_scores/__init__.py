"""Stoppers that read the score, between iterations."""

from ._stoppers import PlateauStopper, RegressionStopper, ScoreThresholdStopper

__all__ = ["PlateauStopper", "RegressionStopper", "ScoreThresholdStopper"]
