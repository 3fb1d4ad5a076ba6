"""A frozen text encoder: a transformers model with its tokenizer, and the pooling that gives one vector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from optdom_core.errors import UserError
from optdom_core.messages import log

from ..precision import forward_in
from .backbone import Encoder

_BATCH = {"cpu": 16, "cuda": 128, "mps": 64}
# Each takes [texts, tokens, width] states and the [texts, tokens, 1] mask, which is False on the padding.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(~mask, -torch.inf).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "mean_sqrt_len_tokens": lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    "lasttoken": lambda states, mask: states[torch.arange(len(states)), mask.sum((1, 2)) - 1],
}


@dataclass(frozen=True, kw_only=True)
class TextEncoder(Encoder):
    """A loaded text encoder. It pickles, so Ray can send it to workers that have no way to a hub.

    In `recipe`, `transformers` is the model's configuration, `tokenizer` is the JSON of the
    tokenizers library, and `text` has `max_tokens`, `lower_case`, `prefix`, `pooling` and `normalise`.
    """

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.recipe["tokenizer"])

    def _tokens(self, texts: Sequence[str]) -> list[Any]:
        steps = self.recipe["text"]
        prefixed = [steps["prefix"] + text for text in texts]
        return self._tokenizer.encode_batch(
            [t.lower() for t in prefixed] if steps["lower_case"] else prefixed
        )

    def warn_of_long_texts(self, texts: Sequence[str], owner: object) -> None:
        """Say how many of `owner`'s texts are longer than the encoder reads, if any is."""
        parts = (texts[start : start + 1024] for start in range(0, len(texts), 1024))
        if cut := sum(bool(tokens.overflowing) for part in parts for tokens in self._tokens(part)):
            most = self.recipe["text"]["max_tokens"]
            counts = f"{cut} of {len(texts)} texts ({cut / len(texts):.0%})"
            log.warning("%s: %s are cut to the %d tokens that %s reads", owner, counts, most, self.label)

    @torch.no_grad()
    def encode(self, texts: Sequence[str], device: str, precision: str = "float32") -> np.ndarray:
        """Return the [texts, width] float32 features, in order. The model is moved to `device`.

        Raises a UserError that quotes the text if its features are not finite.
        """
        model, steps, size = self.model.to(device), self.recipe["text"], _BATCH[device]
        # Some tokenizers give an empty text no token at all, and a model needs one.
        ids = [torch.tensor(tokens.ids or [0]) for tokens in self._tokens(texts)]
        # Texts of like length share a batch, so little work goes into padding.
        order, parts = np.argsort(list(map(len, ids)), kind="stable"), []
        for start in range(0, len(ids), size):
            batch = [ids[number] for number in order[start : start + size]]
            padded = pad_sequence(batch, batch_first=True, padding_value=-1).to(device)
            mask = padded >= 0
            states = forward_in(precision, device, partial(_states, model, padded, mask))
            pooled = torch.cat([POOLINGS[name](states, mask[..., None]) for name in steps["pooling"]], 1)
            parts.append((nn.functional.normalize(pooled) if steps["normalise"] else pooled).cpu().numpy())
        features = np.concatenate(parts)[np.argsort(order)]
        if len(bad := np.flatnonzero(~np.isfinite(features).all(1))):
            raise UserError(f"{self.label} gives NaN or infinite features for {texts[bad[0]][:80]!r}")
        return features


def _states(model: nn.Module, padded: Tensor, mask: Tensor) -> Tensor:
    return model(input_ids=padded.clamp(min=0), attention_mask=mask.long()).last_hidden_state
