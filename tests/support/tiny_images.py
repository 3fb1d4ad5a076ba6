"""A small image dataset that a tiny timm network can learn, for end-to-end trials."""

import io
from dataclasses import replace

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from optdom.sweeps.end_to_end import PAPER
from optdom.sweeps.grids.own_rows import register_plugins
from optdom.trainables.sources.trainable_images import open_image_domains
from optdom.trainables.training.context import Context
from optdom_core.protocols.rows import OWN_NETWORK

BACKBONE = "timm:test_resnet"
SETTINGS = {"batch_size": 5, "checkpoint_steps": 2, "image_size": 16, "resnet_dropout": 0.1, "steps": 6}


def write_stripes(folder, target_seed=0):
    """Stripes that run across or down, with a tint for each domain. The target is `a`."""
    for number, domain in enumerate("abcd"):
        random = np.random.default_rng(number if number else 100 + target_seed)
        for index in range(12):
            pixels = random.integers(80, size=(20, 20, 3)) + 20 * number * (np.arange(3) == number % 3)
            pixels[np.arange(20) // 3 % 2 == 0] += 110
            path = folder / "Stripes" / domain / ("across", "down")[index % 2] / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((pixels.swapaxes(0, 1) if index % 2 else pixels).astype(np.uint8)).save(path)
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    save_file(model.state_dict(), folder / "weights.safetensors")
    return folder


def open_stripes(folder):
    options = {"backbone": BACKBONE, "weights": folder / "weights.safetensors", "cache": folder / ".cache"}
    return open_image_domains(folder / "Stripes", [], **options)[0].load("cpu")


def stripe_spec(data, algorithm, **settings):
    sweep = replace(
        PAPER,
        algorithms=(algorithm,),
        draws=1,
        seeds=1,
        targets=("a",),
        settings=SETTINGS | settings,
    )
    return sweep.expand([data.info])[0]


def stripes_command(folder, algorithm, **settings):
    """One trial."""
    data = f"--data-dir={folder}/Stripes", f"--backbone={BACKBONE}", f"--weights={folder}/weights.safetensors"
    grid = f"--algorithms {algorithm} --hparams 1 --seeds 1 --targets a --address local --no-mlflow --set"
    return [
        "end-to-end",
        *data,
        *grid.split(),
        *(f"{n}={value}" for n, value in (SETTINGS | settings).items()),
    ]


def has_checkpoint(folder):
    """Ray Train's list names a checkpoint once it is whole."""
    return any('"checkpoint_20' in path.read_text() for path in folder.rglob("*snapshot.json"))


class Remembering(Context):
    """Keeps every saved state, through the same serialisation as a checkpoint."""

    def __init__(self, start=None, stages=()):
        super().__init__()
        self.start, self.saved, self.stages, self._stages_at = start, [], dict(stages), []

    def killed_after(self, number):
        """The context of the next try, if this one was killed after the save of this number."""
        return Remembering(self.saved[number], self._stages_at[number])

    def load(self):
        return self.start

    def save(self, state):
        self.saved.append(_as_stored(state))
        self._stages_at.append(dict(self.stages))

    def load_stage(self, name):
        return _as_stored(self.stages.get(name))

    def save_stage(self, name, result):
        self.stages[name] = _as_stored(result)


def _as_stored(state):
    torch.save(state, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def open_own_stripes(folder):
    """The images alone, as a class that builds its own network takes them."""
    options = {"backbone": OWN_NETWORK, "weights": None, "cache": folder / ".cache"}
    return open_image_domains(folder / "Stripes", [], **options)[0].load("cpu")


def own_stripe_spec(data, reference, **settings):
    """One trial of a user's row, which it registers."""
    (plugin,) = register_plugins([str(reference)]).values()
    known = PAPER.space("", "", plugin.name)
    wanted = SETTINGS | {"data_augmentation": False} | settings
    settings = {name: value for name, value in wanted.items() if name in known}
    grid = replace(PAPER, algorithms=(plugin.name,), draws=1, seeds=1, targets=("a",), settings=settings)
    return grid.expand([data.info])[0]
