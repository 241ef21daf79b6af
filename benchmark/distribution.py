"""A distribution of returns."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Distribution(NamedTuple):
    values: np.ndarray
    probs: np.ndarray

    @classmethod
    def of(cls, *values: float) -> Distribution:
        """Equally likely values."""
        return cls(np.array(values, float), np.full(len(values), 1 / len(values)))

    def mean(self) -> float:
        return float(np.average(self.values, weights=self.probs))

    def sd(self) -> float:
        variance = np.average((self.values - self.mean()) ** 2, weights=self.probs)
        return float(variance**0.5) if np.ptp(self.values) else 0.0  # rounding would give a sure return a spread

    def quantile(self, q: float) -> float:
        """The least value that a share q of the returns does not exceed."""
        if not 0 <= q <= 1:
            raise ValueError(f"q must be from 0 to 1, not {q}")
        return float(np.quantile(self.values, q, weights=self.probs, method="inverted_cdf"))

    def cvar(self, alpha: float) -> float:
        """The mean of the worst alpha share."""
        order = self.values.argsort()
        mass_in_tail = np.diff(np.minimum(self.probs[order].cumsum(), alpha), prepend=0)
        return float(self.values[order] @ mass_in_tail / alpha)


def mixture(parts: Iterable[Distribution], chances: Iterable[float]) -> Distribution:
    values, probs = zip(*((part.values, p * part.probs) for part, p in zip(parts, chances, strict=True)), strict=True)
    return Distribution(np.concatenate(values), np.concatenate(probs))
