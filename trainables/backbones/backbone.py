"""A frozen image encoder with its own preprocessing, whichever library it came from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from optdom_core.errors import UserError
from optdom_core.schema.seeding import digest

from .weights import tensor_digests

# In the place of open_clip's tag, this says that a file's weights were trained without QuickGELU.
PLAIN_TAG = "gelu"


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """What an encoder of images and one of texts share: a model, and what identifies it."""

    label: str
    model: nn.Module
    # The architecture and preprocessing, as plain data.
    recipe: dict[str, Any]

    @cached_property
    def fingerprint(self) -> str:
        """The digest of the recipe and the weights, under which its features are cached."""
        return digest([repr(self.recipe), self._digests])

    @property
    def weights_fingerprint(self) -> str:
        """The digest of the weights' values alone, which survives a library's renaming of anything."""
        return digest(sorted(self._digests.values()))

    @cached_property
    def _digests(self) -> dict[str, str]:
        return tensor_digests(self.model.state_dict())


@dataclass(frozen=True, kw_only=True)
class Backbone(Encoder):
    """A loaded image encoder, with the functions that prepare its inputs and call it.

    `preprocess` makes one image's pixels, and `encode_images(model, pixels)` gives [images, width] features
    for a stack of them. `encode_texts` is None without a text tower. A Backbone pickles, so Ray can send it
    to workers that have neither the weights nor a way to a hub.
    """

    preprocess: Callable[[Image.Image], Tensor]
    encode_images: Callable[[nn.Module, Tensor], Tensor] = nn.Module.__call__
    encode_texts: Callable[[nn.Module, list[str]], Tensor] | None = None

    @property
    def logit_scale(self) -> float:
        """The factor from a cosine to a logit that an image-text model has learnt, or else CLIP's 100."""
        learnt = getattr(self.model, "logit_scale", None)
        return 100.0 if learnt is None else float(learnt.exp())

    def prompts_fingerprint(self, classes: Sequence[str]) -> str | None:
        """Return the digest of what decides `embed_prompts`, or None if there is no text tower."""
        return digest([self.fingerprint, list(map(class_prompt, classes))]) if self.encode_texts else None

    @torch.no_grad()
    def embed_prompts(self, classes: Sequence[str]) -> np.ndarray:
        """Return the [classes, width] embeddings of the classes' prompts. The backbone needs a text tower.

        Raises UserError if its tokenizer cannot be loaded.
        """
        assert self.encode_texts
        texts = list(map(class_prompt, classes))
        try:
            parts = [
                self.encode_texts(self.model, texts[start : start + 64]) for start in range(0, len(texts), 64)
            ]
        except (ImportError, OSError, ValueError) as error:
            raise UserError(f"cannot load the tokenizer of {self.label}: {error}") from None
        return torch.cat(parts).float().numpy()


def class_prompt(name: str) -> str:
    """Return the text that stands for a class in zero-shot rows, such as "a picture of an alarm clock"."""
    words = name.lower().replace("_", " ")
    return f"a picture of {'an' if words.startswith(tuple('aeiou')) else 'a'} {words}"


@contextmanager
def library_errors(message: str) -> Iterator[None]:
    """Turn any error in the block into a UserError of one line, which starts with `message`.

    The three libraries and the hub's client have no exception type in common.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{message}: {' '.join(str(error).split())[:600]}") from None
