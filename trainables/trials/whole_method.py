"""One trial of a class in DomainBed's form, on frozen features or on images."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from optdom_core.protocols.end_to_end import with_counts_scaled
from optdom_core.schema.domains import DomainSet
from optdom_core.schema.records import Record
from optdom_core.schema.specs import RunSpec

from ..training.augmentation import DOMAINBED
from ..training.context import Context
from ..training.inputs import FeatureInputs, Inputs, row_loader
from ..training.loop import Course, fit
from ..training.sampling import domainbed_course
from ..training.validation import SourceValidation
from ..training.whole_method import WholeMethodLearner

if TYPE_CHECKING:
    from ..sources.trainable_images import ImageDomains

# DomainBed normalises every image by ImageNet's statistics, whatever the network.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def prepare(
    spec: RunSpec, data: "DomainSet | ImageDomains", device: torch.device
) -> tuple[Course, WholeMethodLearner, Inputs]:
    """Return the trial's course, a learner with a new instance of its class, and the course's inputs."""
    inputs: Inputs
    if isinstance(data, DomainSet):
        inputs, shape, augmentation = FeatureInputs(spec, data, device), data.features.shape[1:], None
    else:
        from ..training.image_inputs import ImageInputs

        side = int(spec.hparams["image_size"])
        inputs, shape = ImageInputs(data, side, device), (3, side, side)
        augmentation = DOMAINBED if spec.hparams.get("data_augmentation", True) else None
    mean, deviation = (torch.tensor(each, device=device).view(3, 1, 1) for each in (_MEAN, _DEVIATION))

    def normalise(values: Tensor) -> Tensor:
        return values if len(shape) == 1 else (values - mean) / deviation

    scaled = with_counts_scaled(spec, int(spec.hparams["steps"]))
    validation = SourceValidation.of(spec, data, row_loader(inputs))
    learner = WholeMethodLearner(scaled, shape, len(data.info.classes), device, normalise, validation)
    return domainbed_course(spec, data, inputs, augmentation), learner, inputs


def run_trial(spec: RunSpec, data: "DomainSet | ImageDomains", context: Context) -> list[Record]:
    """Run the trial, from its saved state if the context has one, and return a list of its record."""
    course, learner, inputs = prepare(spec, data, context.device)
    return fit([spec], course, learner, learner.scorer(data, row_loader(inputs)), context, data)
