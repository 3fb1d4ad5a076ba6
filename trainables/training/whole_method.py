"""Training and scoring a class in DomainBed's form, as DomainBed's own loop does."""

import inspect
import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from optdom_core.averaging.base import Average, Update
from optdom_core.models.model import build_average
from optdom_core.probes.confidence import as_kept, predictions_of
from optdom_core.protocols.rows import row_named
from optdom_core.schema.domains import Domains
from optdom_core.schema.records import Checkpoint
from optdom_core.schema.seeding import seed_hash
from optdom_core.schema.specs import RunSpec
from optdom_core.tensors.batch import Batch

from .loop import Evaluate, ResumableLearner
from .object_restoring import restore
from .object_state import capture
from .step import reseed
from .validation import LoadRows, SourceValidation, in_batches


class WholeMethodLearner(ResumableLearner):
    """The learner of a class that owns its networks and its optimisers. It runs on one worker."""

    def __init__(
        self,
        spec: RunSpec,
        input_shape: tuple[int, ...],
        classes: int,
        device: torch.device,
        normalise: Callable[[Tensor], Tensor],
        validation: SourceValidation,
    ) -> None:
        """`normalise` turns a batch's inputs into those that the class is given."""
        self._row, self._spec, self._device, self._normalise = (
            row_named(spec.algorithm),
            spec,
            device,
            normalise,
        )
        assert self._row.whole_method
        self._reseed("weights")
        self.method = self._row.whole_method.build(input_shape, classes, len(spec.sources), spec.hparams)
        self.method.to(device)
        self.models = [self.method]
        self._update, self._validation = _update_of(self.method), validation
        self._average = build_average(spec, self.method, int(spec.hparams["steps"]))
        # For each name that `update` has returned: the sum of its values, and their count.
        self._totals: dict[str, list[float]] = {}
        self._latest: dict[str, float] = {}

    def _reseed(self, purpose: str, step: int = 0) -> None:
        """Seed every global generator. It is done at each step, so that a resumed trial draws the same."""
        seed = seed_hash(self._spec.stream(purpose), step)
        random.seed(seed)
        np.random.seed(seed)
        reseed(seed, self._device)

    def step(self, batch: Batch) -> None:
        """Call `update` with one batch of each source domain."""
        self._reseed("noise", batch.step)
        labels = batch.labels.unflatten(0, (len(batch.inputs), -1))
        # Each is a tensor of its own, as a data loader's would be, since a class may alter it in place.
        inputs = [self._normalise(part).clone() for part in batch.inputs]
        values = self._update(inputs, [part.clone() for part in labels], batch.step)
        if not isinstance(values, Mapping):
            raise TypeError(f"update must return a dict of numbers to log, and not {type(values).__name__}")
        self._latest = {str(name): _number(value) for name, value in values.items()}
        for name, value in self._latest.items():
            total, count = self._totals.get(name, (0.0, 0))
            self._totals[name] = [total + value, count + 1]
        if self._average:
            taken = SimpleNamespace(model=self.method, number=batch.step, source_loss=self._source_loss)
            self._average.follow(cast(Update, taken))

    @property
    def average(self) -> Average | None:
        """The average that the row's name adds to the class, if any."""
        return self._average

    def _source_loss(self) -> float:
        with self._in_evaluation_mode():
            return self._validation.loss(lambda inputs: _logits(self.classify(inputs)), self._device)

    def latest_losses(self) -> dict[str, float]:
        """Return what `update` last returned."""
        return self._latest

    def take_mean_losses(self) -> list[dict[str, float]]:
        """Return each name's mean over the steps that logged it.

        One that is not finite is left out: only the predictions show whether such a class has diverged.
        """
        means = {name: total / count for name, (total, count) in self._totals.items() if math.isfinite(total)}
        self._totals = {}
        return [means]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the class in evaluation mode for the block, with any average's weights."""
        with self._in_evaluation_mode(), self._weights_kept() if self._average else nullcontext():
            if self._average:
                self.method.load_state_dict(self._average.weights(self.method), strict=False)
            yield

    @contextmanager
    def _in_evaluation_mode(self) -> Iterator[None]:
        """Call the class's own `eval` and `train`, which some override with other arguments."""
        self.method.eval()
        with torch.no_grad():
            yield
        self.method.train()

    def classify(self, inputs: Tensor) -> Tensor:
        """Return the [n, classes] scores that `predict` gives."""
        scores = self.method.predict(self._normalise(inputs))
        if not (isinstance(scores, Tensor) and scores.ndim == 2 and len(scores) == len(inputs)):
            raise TypeError("predict must return a tensor of [examples, classes] scores")
        return scores

    def scorer(self, data: Domains, load: LoadRows) -> Evaluate:
        """Return the loop's `Evaluate`, which scores `predict` on every split."""
        splits = data.splits_of(self._spec)

        def evaluate(step: int, trials: object) -> list[Checkpoint | None]:
            self._reseed("evaluation", step)
            predictions = torch.zeros(len(data.labels), 2)

            def score(domain: str) -> bool:
                # A split's rows are in random order. That matters where a prediction depends on its batch.
                parts = [*in_batches(splits.inside[domain]), *in_batches(splits.outside[domain])]
                scores = torch.cat([self.classify(inputs) for inputs in load(parts)])
                predictions[np.concatenate(parts)] = predictions_of(_logits(scores)).cpu()
                return not scores.isnan().any()

            if not all(map(score, self._spec.sources)):
                return [None]
            for domain in filter(None, (self._spec.roles.validation, *self._spec.held_out)):
                with self._weights_kept():
                    score(domain)
            return [data.score(self._spec, as_kept(predictions), step)]

        return evaluate

    @contextmanager
    def _weights_kept(self) -> Iterator[None]:
        """Undo any change of weights and buffers, so that a `predict` that adapts learns nothing here."""
        kept = [(each, each.clone()) for each in (*self.method.parameters(), *self.method.buffers())]
        yield
        for tensor, value in kept:
            tensor.data.copy_(value)

    def running_state(self, steps_done: int, checkpoints: list[Checkpoint]) -> dict[str, Any]:
        """Return all that the object holds and the summed losses, with the trial's progress."""
        own = {"objects": capture(self.method, self._device), "totals": self._totals}
        own |= {"average": vars(self._average)} if self._average else {}
        return {
            "learner": own,
            "steps_done": steps_done,
            "checkpoints": [each.to_json() for each in checkpoints],
        }

    def resume(self, state: dict[str, Any]) -> tuple[int, list[Checkpoint]]:
        """Restore what `running_state` returned, from any device."""
        restore(self.method, state["learner"]["objects"], self._device, self._row.own_classes)
        self._totals = state["learner"]["totals"]
        if self._average:
            vars(self._average).update(state["learner"]["average"])
        return state["steps_done"], [Checkpoint(**point) for point in state["checkpoints"]]


def _logits(scores: Tensor) -> Tensor:
    """As in DomainBed, a lone score is the logit of class 1."""
    return scores if scores.shape[1] > 1 else torch.cat([torch.zeros_like(scores), scores], 1)


def _update_of(method: Any) -> Callable[[list[Tensor], list[Tensor], int], Any]:
    """Return a call of `update` in its own dialect, which is DomainBed's or that of SWAD's code base."""
    parameters = inspect.signature(method.update).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    if {"x", "y"} <= parameters.keys():
        takes_step = "step" in parameters or inspect.Parameter.VAR_KEYWORD in kinds
        return lambda x, y, step: method.update(x=x, y=y, **({"step": step} if takes_step else {}))
    # The second argument is for the target's unlabelled examples, which are never given.
    unlabelled = [None] * (len(parameters) > 1 and kinds == {inspect.Parameter.POSITIONAL_OR_KEYWORD})
    return lambda x, y, step: method.update(list(zip(x, y, strict=True)), *unlabelled)


def _number(value: Any) -> float:
    return float(value.detach().float().mean() if isinstance(value, Tensor) else value)
