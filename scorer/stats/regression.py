"""Fit Gaussian least squares, and measure its held-out log-likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pairscore.stats.estimates import Estimate

FOLDS = 10
_COLLINEAR = 1e-10  # a direction with less than this share of the largest variance is dropped


@dataclass(frozen=True)
class Regression:
    """A response and its predictors. `x` is standardised, behind a column of ones."""

    x: np.ndarray
    y: np.ndarray
    scale: np.ndarray  # of each predictor

    @classmethod
    def of(cls, predictors: np.ndarray, y: np.ndarray) -> "Regression":
        """Standardise the predictors, [rows, count], so that their units affect no rounding."""
        scale = np.where(np.ptp(predictors, axis=0) > 0, predictors.std(0), np.inf)
        x = np.column_stack([np.ones(len(y)), (predictors - predictors.mean(0)) / scale])
        return cls(x, y - y.mean(), scale)

    @property
    def rank(self) -> int:
        variances = np.linalg.eigvalsh(self.x.T @ self.x)
        return int((variances > _COLLINEAR * variances.max()).sum())

    def fit(self, confidence: float) -> tuple[list[Estimate], np.ndarray]:
        """Estimate each predictor's slope with its t interval, and give the residuals."""
        inverse = _inverse(self.x.T @ self.x)
        slopes = inverse @ (self.x.T @ self.y)
        residuals, df = self.y - self.x @ slopes, len(self.y) - self.rank
        errors = np.sqrt(np.diag(inverse).clip(0) * (residuals @ residuals) / df)
        half = errors[1:] * special.stdtrit(df, (1 + confidence) / 2) / self.scale
        found = zip((slopes[1:] / self.scale).tolist(), half.tolist(), strict=True)
        return [Estimate(b, b - h, b + h, len(self.y)) for b, h in found], residuals

    def held_out(self, folds: np.ndarray) -> np.ndarray:
        """Give each row's log density, in nats, under the fit to the other folds.

        The variance is that fit's mean squared residual. Where it is 0, the density is NaN.
        """
        gram, moments = self.x.T @ self.x, self.x.T @ self.y
        densities = np.empty(len(self.y))
        for fold in range(FOLDS):
            held = folds == fold
            x, y = self.x[held], self.y[held]
            slopes = _inverse(gram - x.T @ x) @ (moments - x.T @ y)
            squares = (self.y - self.x @ slopes) ** 2
            variance = squares[~held].mean()
            if variance <= _COLLINEAR * self.y.var():
                variance = np.nan
            densities[held] = -(np.log(2 * np.pi * variance) + squares[held] / variance) / 2
        return densities


def deal_folds(count: int, seed: int) -> np.ndarray:
    """Deal rows at random into folds of equal size."""
    return np.random.default_rng(seed).permutation(count) % FOLDS


def _inverse(gram: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(gram, _COLLINEAR, hermitian=True)
