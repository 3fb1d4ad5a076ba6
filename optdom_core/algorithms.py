"""The trained rows: cross-entropy + lambda * bottleneck, on the residual head."""

import torch
from torch import Tensor, nn

from .batch import Batch
from .bottlenecks import CAD, Bottleneck, ConditionalCAD, MutualInformation
from .networks import ResidualHead
from .noise import Noise
from .rows import row_named
from .specs import RunSpec


class Algorithm(nn.Module):
    """It is handed batches and nothing else, so it cannot reach a domain that it should not see."""

    weight: Tensor

    def __init__(
        self, head: ResidualHead, bottleneck: Bottleneck, classifier: nn.Linear, weight: float
    ) -> None:
        super().__init__()
        self.head = head
        self.bottleneck = bottleneck
        self.classifier = classifier
        self.register_buffer("weight", torch.tensor(weight))

    def forward(self, batch: Batch, noise: Noise | None = None) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise, and its terms by name."""
        z = self.head(batch.inputs, noise)
        z, penalty = self.bottleneck(z, batch.labels, batch.domains, batch.bounds, noise)
        cross_entropy = nn.functional.cross_entropy(self.classifier(z), batch.labels)
        loss = cross_entropy + self.weight * penalty + self.bottleneck.auxiliary_loss()
        return loss, {"cross_entropy": cross_entropy, "bottleneck": penalty}

    def embed(self, inputs: Tensor) -> Tensor:
        return self.bottleneck.encode(self.head(inputs))


def _build_bottleneck(spec: RunSpec, width: int) -> Bottleneck:
    match row_named(spec.algorithm).bottleneck:
        case "cad":
            return CAD(float(spec.hparams["temperature"]))
        case "conditional-cad":
            return ConditionalCAD(float(spec.hparams["temperature"]))
        case "mi":
            return MutualInformation(width)
        case "ent":
            from .entropy import Entropy

            return Entropy(width)
        case None:
            return Bottleneck()


def build_algorithm(spec: RunSpec, *, width: int, classes: int) -> Algorithm:
    """The trial's untrained model. It is drawn on the CPU, so every device starts from the same weights."""
    hparams = spec.hparams
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.stream("weights"))
        head = ResidualHead(width, hidden=int(hparams["mlp_width"]), dropout=float(hparams["mlp_dropout"]))
        classifier = nn.Linear(width, classes)
        return Algorithm(head, _build_bottleneck(spec, width), classifier, float(hparams.get("lmbda", 0.0)))
