"""The simple moving average (Arpit et al., 2022)."""

from .base import Average, Update, blended, trained_weights


class MovingAverage(Average):
    """The trained weights themselves before update `sma_start`, and from then on their running mean."""

    def follow(self, update: Update) -> None:
        """Add the new weights to the mean, whose first term is the weights that came before `sma_start`."""
        # Its authors count the updates from 1.
        terms = max(1, update.number + 1 - self.hparams["sma_start"] + 2)
        self.mean = blended(self.mean, trained_weights(update.model), 1 / terms)
