"""The passes, gradients and updates of one step of one model, from which an algorithm composes its step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor, nn

from optdom_core.algorithms.step import Loss
from optdom_core.models.model import Model
from optdom_core.schema.seeding import seed_hash
from optdom_core.tensors.batch import Batch
from optdom_core.tensors.collectives import average_gradients, gather_rows, worker_count, worker_rank
from optdom_core.tensors.noise import Noise, splitmix64


class Trainee(Protocol):
    """What a step needs of the learner that takes it."""

    model: Model
    seed: int
    device: torch.device
    players: list[list[nn.Parameter]]
    optimisers: list[torch.optim.Optimizer]
    scaler: torch.amp.GradScaler

    def autocast(self) -> torch.autocast:
        """Return the context in which the encoder runs."""

    def log(self, losses: dict[str, Tensor]) -> None:
        """Note the losses of one backward pass."""

    def source_loss(self) -> float:
        """Return the loss on the sources' out-splits."""


def reseed(seed: int, device: torch.device) -> None:
    """Seed torch's generators for the CPU and this device. `torch.manual_seed` would take a millisecond."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class LearnerStep:
    """The core's `Step`, which documents these methods. `player` is 1 on an adversary's turn, and else 0."""

    def __init__(self, learner: Trainee, batch: Batch, player: int) -> None:
        self.model: nn.Module = learner.model
        self.parameters, self.number = learner.players[player], batch.step
        self._learner, self._batch, self._player = learner, batch, player
        self._domains_encoded, self._redraws = len(batch.inputs), 0

    def represent(self, encoder: nn.Module | None = None, domain: int | None = None) -> tuple[Tensor, Batch]:
        """Return `z` after the protocol's dropout, and its batch."""
        z, batch = self._encode(encoder, domain)
        with self._stream("loss", *_part(domain)):
            return self._learner.model.drop(z), batch

    def loss(self) -> Loss:
        """Return the algorithm's loss on the whole batch."""
        z, batch = self._encode(None, None)
        with self._stream("loss"):
            return _checked(self._learner.model.loss(z, batch))

    def redraw(self) -> None:
        """Give the later passes random streams of their own."""
        self._redraws += 1

    def gather(self, values: Tensor) -> Tensor:
        """Reorder all workers' rows from worker by worker to domain by domain, and drop the repeated ones."""
        if worker_count() == 1:
            return values
        by_worker = gather_rows(values).unflatten(0, (worker_count(), self._domains_encoded, -1))
        return by_worker.transpose(0, 1).flatten(1, 2)[:, : self._batch_size].flatten(0, 1)

    def backward(self, loss: Loss | Tensor) -> None:
        """Compute the gradients of the player whose turn it is."""
        total, terms = _checked(loss)
        self.model.zero_grad()
        self._learner.scaler.scale(total).backward(inputs=self.parameters)
        average_gradients(self.parameters)
        self._learner.log({"loss": total} | terms)

    def update(self, optimiser: torch.optim.Optimizer | None = None) -> None:
        """Take one step of the optimiser."""
        self._learner.scaler.step(optimiser or self._learner.optimisers[self._player])
        self._learner.scaler.update()

    def source_loss(self) -> float:
        """Return the loss on the sources' out-splits, with the present weights in evaluation mode."""
        return self._learner.source_loss()

    @property
    def _batch_size(self) -> int:
        return len(self._batch.labels) // len(self._batch.inputs)

    def _encode(self, encoder: nn.Module | None, domain: int | None) -> tuple[Tensor, Batch]:
        learner, batch = self._learner, self._batch
        key = splitmix64(torch.tensor(learner.seed), torch.tensor(self.number + 1))
        if self._redraws:
            # The domains take the positive numbers.
            key = splitmix64(key, torch.tensor(-self._redraws))
        if domain is not None:
            key = splitmix64(key, torch.tensor(domain + 1))
            rows = slice(domain * self._batch_size, (domain + 1) * self._batch_size)
            batch = batch._replace(labels=batch.labels[rows], domains=batch.domains[rows])
        noise = Noise(key.to(learner.device, non_blocking=True))
        with self._stream("encoder", worker_rank(), *_part(domain)):
            inputs = learner.model.algorithm.mix(batch.inputs, self.number)
            inputs = inputs if domain is None else inputs[domain][None]
            with torch.set_grad_enabled(torch.is_grad_enabled() and not self._player), learner.autocast():
                z = (learner.model.encoder if encoder is None else encoder)(inputs.flatten(0, 1), noise)
        self._domains_encoded = len(inputs)
        return self.gather(z.to(inputs.dtype)), batch._replace(noise=noise)

    @contextmanager
    def _stream(self, *purpose: int | str) -> Iterator[None]:
        """Seed the block's random numbers. Those that the algorithm draws between two passes go on."""
        device = self._learner.device
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            reseed(seed_hash(self._learner.seed, self.number, *purpose, *["again"] * self._redraws), device)
            yield


def _part(domain: int | None) -> tuple[int, ...]:
    return () if domain is None else (int(domain),)


def _checked(loss: object) -> Loss:
    match loss:
        case Tensor(ndim=0):
            return loss, {}
        case (Tensor(ndim=0) as total, dict() as terms) if all(
            isinstance(term, Tensor) and not term.ndim for term in terms.values()
        ):
            return total, terms
    raise TypeError("forward must return a scalar loss, and a dict of scalar tensors to log")
