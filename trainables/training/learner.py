"""One model with its optimisers: a training step for any algorithm, on one worker or several."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from optdom_core.algorithms.base import Algorithm
from optdom_core.averaging.base import Average
from optdom_core.models.model import Model
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.seeding import seed_hash
from optdom_core.tensors.batch import Batch
from optdom_core.tensors.collectives import worker_count, worker_rank

from .loop import ResumableLearner
from .object_restoring import restore
from .object_state import capture
from .step import LearnerStep, reseed
from .validation import SourceValidation

# It is given a player's parameters, and whether it is the adversary.
MakeOptimiser = Callable[[list[nn.Parameter], bool], torch.optim.Optimizer]


def own_columns(batch_size: int) -> list[int]:
    """Return which of each domain's examples this worker encodes. The last is repeated to even the shares."""
    share = -(-batch_size // worker_count())
    return [min(worker_rank() * share + place, batch_size - 1) for place in range(share)]


class ModelLearner(ResumableLearner):
    """The learner of one `Model`, with any algorithm and on any number of workers.

    Each worker encodes its share of the batch, and then all compute the loss of the whole batch.
    A step's random numbers depend on the seed and the step alone, so they need no saving.
    """

    def __init__(
        self,
        model: Model,
        make_optimiser: MakeOptimiser,
        *,
        seed: int,
        half: torch.dtype | None = None,
        learning_rate: Callable[[int], float] | None = None,
        validation: SourceValidation | None = None,
        own_classes: tuple[type, ...] = (),
    ) -> None:
        """`half` is the encoder's type under mixed precision; losses are always in float32.

        `learning_rate` gives the rate at each step. Without it, each optimiser keeps its own. `own_classes`
        are those of a user's code: with any, every attribute is saved, and not only weights and buffers.
        """
        self.model, self.models, self.seed = model, [model], seed
        self.device = next(model.parameters()).device
        # What the trial's evaluation keeps between checkpoints. It is saved and restored with the model.
        self.memory: dict[str, Any] = {}
        adversary = model.algorithm.adversary()
        rest = [p for p in model.parameters() if p.requires_grad and not any(p is q for q in adversary)]
        self.players = [rest, adversary] if adversary else [rest]
        self.optimisers = [make_optimiser(player, player is adversary) for player in self.players]
        # Float16 needs scaled gradients, which an algorithm's own step would misread.
        owns_step = type(model.algorithm).take_step is not Algorithm.take_step
        self.half = None if owns_step and half == torch.float16 else half
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.half == torch.float16)
        self._learning_rate, self.validation, self._own_classes = learning_rate, validation, own_classes
        self._totals: dict[str, Tensor] = {}
        self._summed = 0
        self._latest: dict[str, Tensor] = {}

    def autocast(self) -> torch.autocast:
        """Return the context in which the encoder runs, at half precision if that is used."""
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def step(self, batch: Batch) -> None:
        """Let the algorithm take a step, for the player whose turn it is.

        `batch.inputs` is this worker's [domains, own columns, ...]. The labels and domains are everyone's.
        """
        algorithm, step = self.model.algorithm, batch.step
        player = int(algorithm.adversary_moves(step))
        optimiser = self.optimisers[player]
        if self._learning_rate:
            optimiser.param_groups[0]["lr"] = self._learning_rate(step)
        if algorithm.resets_optimiser(step):
            optimiser.state.clear()
        reseed(seed_hash(self.seed, step, "step"), self.device)
        algorithm.take_step(taken := LearnerStep(self, batch, player))
        if self.model.average:
            self.model.average.follow(taken)

    @property
    def average(self) -> Average | None:
        """The model's average."""
        return self.model.average

    def log(self, losses: dict[str, Tensor]) -> None:
        """Add the losses of one backward pass to the means."""
        self._summed += 1
        self._latest = {name: value.detach() for name, value in losses.items()}
        for name, value in self._latest.items():
            self._totals[name] = self._totals.get(name, 0) + value.double()

    def latest_losses(self) -> dict[str, float]:
        """Return the losses of the last backward pass."""
        return {name: float(value) for name, value in self._latest.items()}

    def take_mean_losses(self) -> list[dict[str, float]]:
        """Return the means of the whole loss, as `loss`, and of each term that the algorithm logs."""
        means = {name: float(total) / self._summed for name, total in self._totals.items()}
        self._totals, self._summed = {}, 0
        return [means]

    def classify(self, inputs: Tensor) -> Tensor:
        """Return the [n, classes] scores of the algorithm's own classifier."""
        with self.autocast():
            z = self.model.encoder(inputs)
        return self.model.algorithm.classifier(self.model.algorithm.encode(z.float()))

    def source_loss(self) -> float:
        """Return the present weights' loss on the sources' out-splits."""
        assert self.validation, "only DomainBed's protocol runs an algorithm that may ask"
        with super().evaluating():
            return self.validation.loss(self.classify, self.device)

    def source_counts(self) -> list[tuple[int, int]]:
        """Return each source's right answers on its out-split, with their number. Call it in `evaluating`."""
        assert self.validation
        return self.validation.counts(self.classify, self.device)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode for the block, with the weights that are to be scored."""
        with super().evaluating():
            present = self.model.take_evaluated_weights()
            yield
            self.model.load_state_dict(present, strict=False)

    def running_state(self, steps_done: int, checkpoints: list[Checkpoint]) -> dict[str, Any]:
        """Return the model, the optimisers, the summed losses and `memory`, with the trial's progress."""
        own: dict[str, Any] = {"scaler": self.scaler.state_dict(), "totals": self._totals}
        own["summed"] = self._summed
        if self._own_classes:
            own["objects"] = capture([self.model, self.optimisers], self.device)
        else:
            own["model"] = self.model.state_dict()
            own["optimisers"] = [optimiser.state_dict() for optimiser in self.optimisers]
            own |= {"average": vars(self.average)} if self.average else {}
        points = [point.to_json() for point in checkpoints]
        return {"learner": own, "memory": self.memory, "steps_done": steps_done, "checkpoints": points}

    def resume(self, state: dict[str, Any]) -> tuple[int, list[Checkpoint]]:
        """Restore what `running_state` returned, from any device."""
        own = state["learner"]
        if "objects" in own:
            restore([self.model, self.optimisers], own["objects"], self.device, self._own_classes)
        else:
            self.model.load_state_dict(own["model"])
            for optimiser, saved in zip(self.optimisers, own["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            if self.average:
                vars(self.average).update(own["average"])
        if own["scaler"]:
            self.scaler.load_state_dict(own["scaler"])
        self._totals = {name: total.to(self.device) for name, total in own["totals"].items()}
        self._summed = own["summed"]
        self.memory.update(state["memory"])
        return state["steps_done"], [Checkpoint(**point) for point in state["checkpoints"]]
