"""The small problem on which each method's official code gave tests/golden/leading-methods.json."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from export_helpers import write_pictures
from optdom.sweeps.end_to_end import PAPER
from optdom.trainables.sources.trainable_images import ImageEncoder, open_image_domains
from optdom_core.protocols.rows import OWN_NETWORK

WIDTH = 6
SETTINGS = {
    "augment": False,
    "batch_size": 6,
    "checkpoint_steps": 3,
    "image_size": 8,
    "lr": 0.02,
    "resnet_dropout": 0.0,
    "steps": 10,
    "weight_decay": 0.01,
}
# Each case is a row with its own settings. They are such that every phase of the method is reached.
CASES = {
    "erm": ("erm", {}),
    "sd": ("sd", {}),
    "fish": ("fish", {}),
    "fishr": ("fishr", {"penalty_anneal_iters": 4}),
    "sam": ("sam", {}),
    "sagm": ("sagm", {"sagm_alpha": 0.02}),
    "miro": ("miro", {}),
    "sma": ("sma", {"sma_start": 4}),
    "swad": ("swad", {"swad_every": 2, "steps": 41, "lr": 0.05}),
    "swad-stopped": ("swad", {"swad_every": 1, "steps": 60, "lr": 0.05, "swad_tolerance": 0.0}),
    "miro+swad": ("miro+swad", {"swad_every": 2, "steps": 41, "lr": 0.05}),
    "erm++": ("erm++", {"linear_steps": 2, "linear_lr": 0.05, "sma_start": 6}),
    "lp-ft": ("lp-ft", {"probe_steps": 5}),
    "diwa": ("diwa", {"probe_steps": 5, "members": 5}),
    "diwa-restricted": ("diwa-restricted", {"probe_steps": 5, "members": 5, "lr": 0.003}),
    "eoa": ("eoa", {"sma_start": 4, "members": 3}),
    "wise-ft": ("wise-ft", {"warmup_steps": 3, "wise_alpha": 0.6}),
    "clipood": ("clipood", {}),
}


class SmallNetwork(nn.Module):
    """It has a ResNet's names. It has no kinks, at which rounding could change a gradient."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, WIDTH, 3, bias=False), nn.BatchNorm2d(WIDTH)
        self.relu, self.maxpool = nn.Tanh(), nn.AvgPool2d(2)
        for stage in range(1, 5):
            layers = nn.Conv2d(WIDTH, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH), nn.Tanh()
            self.add_module(f"layer{stage}", nn.Sequential(*layers))
        random = np.random.RandomState(0)
        for name, value in self.state_dict().items():
            if value.ndim == 4:
                value.copy_(torch.from_numpy(random.normal(0, value[0].numel() ** -0.5, value.shape)))
            elif value.ndim:
                usual = name.endswith(("weight", "running_var"))
                value.copy_(torch.from_numpy(usual + random.uniform(-0.2, 0.2, value.shape)))

    def forward(self, pixels):
        for layer in self.children():
            pixels = layer(pixels)
        return pixels.mean((2, 3))


def small_problem(folder):
    """Three domains of noisy colours, with the small network and made-up prompts."""
    options = {"backbone": OWN_NETWORK, "weights": None, "cache": folder / ".cache"}
    data = open_image_domains(write_pictures(folder / "Colours", each=25), [], **options)[0].load("cpu")
    return replace(
        data,
        info=replace(data.info, backbone="small", prompts="made up"),
        pretrained=ImageEncoder(SmallNetwork(), [0.45] * 3, [0.2] * 3),
        prompts=np.random.RandomState(1).normal(size=(3, WIDTH)).astype(np.float32),
        logit_scale=10.0,
    )


def small_spec(data, algorithm, draws=1, **settings):
    """The row's last draw, with the target `a`."""
    grid = replace(PAPER, algorithms=(algorithm,), draws=draws, seeds=1, targets=("a",))
    usual = {name: value for name, value in SETTINGS.items() if name in grid.space("", "", algorithm)}
    return replace(grid, settings=usual | settings).expand([data.info])[-1]


def shown_pixels():
    """The images whose logits are compared."""
    return (
        torch.from_numpy(np.random.RandomState(2).uniform(0.2, 0.7, (4, 3, 1, 1))).float().repeat(1, 1, 8, 8)
    )


def loss_curves():
    """Validation losses that fall and may rise again, of many lengths."""
    random = np.random.RandomState(3)
    for length in random.randint(1, 30, 150):
        place = np.linspace(-1, random.uniform(-0.5, 2), length)
        yield (0.5 + place**2 * random.uniform(0, 1) + random.uniform(0, 0.4) * random.rand(length)).tolist()


def unit_features():
    """The rows, labels and prompts for GDA. The first 30 rows train, and the next 20 validate."""
    random = np.random.RandomState(4)
    labels, means = np.arange(60) % 3, random.normal(size=(3, 8))
    rows = means[labels] + random.normal(size=(60, 8)) * np.linspace(0.5, 3, 8)
    prompts = means + 0.7 * random.normal(size=(3, 8))
    rows, prompts = (nn.functional.normalize(torch.tensor(each).float()) for each in (rows, prompts))
    return rows, torch.from_numpy(labels), prompts
