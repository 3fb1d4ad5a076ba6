"""The head that is trained on top of frozen features."""

import torch
from torch import Tensor, nn

from ..tensors.noise import Noise
from ..tensors.products import Product, linear


class _Layer(nn.Linear):
    product: Product = "plain"

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias, self.product)


class ResidualHead(nn.Module):
    """One hidden layer with a skip connection: z = f + W2 relu(dropout(W1 f + b1)) + b2."""

    dropout: Tensor

    def __init__(self, width: int, *, hidden: int, dropout: float) -> None:
        super().__init__()
        self.expand = _Layer(width, hidden)
        self.project = _Layer(hidden, width)
        # The probability is a buffer, so that each trial of a stack keeps its own.
        self.register_buffer("dropout", torch.tensor(dropout))

    def multiply_by(self, product: Product) -> None:
        """Choose how both layers are computed. The weights, the skip connection and z stay in float32."""
        self.expand.product = self.project.product = product

    def forward(self, features: Tensor, noise: Noise | None = None) -> Tensor:
        """Map [n, width] features to z of the same shape. Dropout draws from `noise` if that is given."""
        hidden = self.expand(features)
        if self.training:
            if noise is None:
                hidden = nn.functional.dropout(hidden, float(self.dropout))
            else:
                hidden = hidden * noise.dropout_mask(hidden, self.dropout)
        return features + self.project(hidden.relu_())
