"""What a model said of every example of a dataset, at one checkpoint."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Self

import numpy as np

# Beyond these log-odds, float64 could no longer tell one confidence from the next.
_SUREST = 25.0


@dataclass(frozen=True, eq=False)
class Predicted:
    """Each example's predicted class, and the log-odds of that class's probability in float16.

    Log-odds keep apart the confidences near 1, which would all be equal as float16 probabilities.
    """

    classes: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def of(cls, classes: np.ndarray, log_odds: np.ndarray) -> Self:
        """Return these predictions as they are kept. Odds that overflowed to NaN count as even."""
        return cls(classes.astype("<u4"), np.nan_to_num(log_odds.clip(-_SUREST, _SUREST)).astype("<f2"))

    def confidence(self, rows: np.ndarray) -> np.ndarray:
        """Return the probability of the predicted class for these examples."""
        return 1 / (1 + np.exp(-self.log_odds[rows].astype(np.float64)))

    def without(self, rows: np.ndarray) -> Self:
        """Return a copy in which these examples are blank, with NaN for their odds. Blanks take no room."""
        classes, log_odds = self.classes.copy(), self.log_odds.copy()
        classes[rows], log_odds[rows] = 0, np.nan
        return type(self)(classes, log_odds)

    def to_json(self) -> list[str]:
        """Return the two arrays as text, for a message or for a running trial's state."""
        return [b64encode(values.tobytes()).decode() for values in (self.classes, self.log_odds)]

    @classmethod
    def from_json(cls, stored: list[str]) -> Self:
        """Return the predictions that `to_json` turned into this text."""
        classes, log_odds = map(b64decode, stored)
        return cls(np.frombuffer(classes, "<u4"), np.frombuffer(log_odds, "<f2"))
