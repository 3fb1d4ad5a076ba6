"""One trial of DomainBed end to end: the backbone and its linear classifier train together."""

from collections.abc import Sequence

from optdom_core.protocols.rows import row_named
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec

from ..precision import for_backbone, in_float32
from ..sources.trainable_images import ImageDomains
from ..training.context import Context
from ..training.inputs import Inputs
from ..training.learner import ModelLearner
from ..training.loop import fit
from . import whole_method
from .combined_runs import train_and_combine
from .network_run import prepare, probed_classifier, scorer
from .stages import Stages


def train(
    spec: RunSpec, data: ImageDomains, context: Context, last_step: int | None = None
) -> tuple[Record, ModelLearner, Inputs]:
    """Return the trial's record, the learner that holds its model, and its inputs.

    With `last_step`, training stops there, and that step is the only checkpoint.
    """
    row, classifier = row_named(spec.algorithm), None
    context.arithmetic = for_backbone(context.asked_precision, spec, context.device)
    if row.combines:
        return train_and_combine(spec, row.combines, data, context)
    if row.network.probes_first:
        stages = Stages(context)
        classifier, context = probed_classifier(spec, data, stages), stages.context_of("fine-tuning")
    course, learner, inputs = prepare(spec, data, context.device, context.arithmetic, classifier=classifier)
    if not learner.half:
        context.arithmetic = in_float32(context.asked_precision)
    course = course if last_step is None else course.until(last_step)
    (record,) = fit([spec], course, learner, scorer(spec, data, learner, inputs), context, data)
    return record, learner, inputs


def run(specs: Sequence[RunSpec], data: ImageDomains, context: Context) -> list[Record]:
    """Run a job of one trial, from its saved state if the context has one."""
    (spec,) = specs
    if row_named(spec.algorithm).whole_method:
        return whole_method.run_trial(spec, data, context)
    return [train(spec, data, context)[0]]
