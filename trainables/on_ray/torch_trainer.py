"""A long trial as a Ray Train TorchTrainer, which gives it its workers and keeps its checkpoints."""

import io
import logging
import os
import pickle
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
from pyarrow import fs
from ray import train
from ray.train.torch import TorchConfig, get_device

from optdom_core.errors import PartnerLost, TrialError
from optdom_core.interpreter import collector_paused
from optdom_core.schema.records import UNRECORDED, Record
from optdom_core.schema.specs import RunSpec

from ..training.context import Context
from ..trials.worker import Worker
from .causes import explain_exception
from .lean_trainer import ControllerNotStarted, LeanTrainer
from .train_settings import Training
from .watch import Watch

FORMAT = 1
_STATE = "state.pt"


class _TrainContext(Context):
    def __init__(self, precision: str, training: Training, trial: str) -> None:
        self._system, root = training.location()
        self._stages = f"{root}/{trial}/stages"
        self._saved, self._earlier = None, (0.0, 0.0)
        if checkpoint := train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                self._saved = read_state(Path(folder, _STATE))
        if self._saved and precision == "auto":
            # A trial ends in the precision in which it began, whichever machine takes it up.
            precision = self._saved.get("precision", UNRECORDED)
        super().__init__(get_device(), precision=precision)

    def load(self) -> dict[str, Any] | None:
        saved, self._saved = self._saved, None
        if not saved:
            return None
        self._earlier = saved["elapsed"]
        return saved["state"]

    def save(self, state: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if self.rank == 0:
                saved = {"format": FORMAT, "state": state, "elapsed": self.elapsed()}
                torch.save(saved | self.arithmetic.recorded(), Path(folder, _STATE))
            train.report({}, checkpoint=None if self.rank else train.Checkpoint.from_directory(folder))

    def load_stage(self, name: str) -> dict[str, Any] | None:
        if self._system.get_file_info(path := f"{self._stages}/{name}.pt").type == fs.FileType.NotFound:
            return None
        with self._system.open_input_stream(path) as file:
            saved = read_state(io.BytesIO(file.read()))
        return saved and saved["state"]

    def save_stage(self, name: str, result: dict[str, Any]) -> None:
        if self.rank == 0:
            torch.save({"format": FORMAT, "state": result}, content := io.BytesIO())
            self._system.create_dir(self._stages)
            with self._system.open_output_stream(f"{self._stages}/{name}.pt") as file:
                file.write(content.getbuffer())

    def elapsed(self) -> tuple[float, float]:
        seconds, cpu_seconds = super().elapsed()
        return self._earlier[0] + seconds, self._earlier[1] + cpu_seconds


def read_state(file: Path | io.BytesIO) -> dict[str, Any] | None:
    """Return a saved state, or None if it is damaged or of another format. The trial then starts again."""
    try:
        # torch's own reader does not check the archive's CRCs.
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():
                return None
        if isinstance(file, io.BytesIO):
            file.seek(0)
        saved = torch.load(file, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError):
        return None
    return saved if saved.get("format") == FORMAT else None


def _use_rays_interface() -> None:
    """Make Gloo use Ray's address. It would use the host name's, which on many machines is loopback."""
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_use_rays_interface)
        super().on_start(worker_group, backend_config)


class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


def _on_each_worker(config: dict[str, Any]) -> dict[str, Any]:
    torch.backends.cudnn.benchmark = True
    # Ray Train announces each saved state, which would give a log to a trial that prints nothing.
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    precision = config["worker"].precisions.of(config["spec"])
    try:
        # Unpickling the network imports its library.
        with collector_paused():
            data = ray.get(config["data"])
        data, context = data.on_this_worker(), _TrainContext(precision, config["training"], config["spec"].id)
        with config["watch"].over(config["attempt"], context.rank):
            return config["worker"].run([config["spec"]], data, context)[0].to_message()
    except (PartnerLost, torch.distributed.DistError, ray.exceptions.RayError):
        # These come from a worker or a machine that was lost, and are no fault of the trial's.
        raise
    except BaseException as error:
        # This is not the main thread, so a SystemExit here is never Ray's own.
        raise TrialError(explain_exception(error, config["watch"].plugins)) from None


def run_on_ray_train(
    spec: RunSpec, data: ray.ObjectRef, worker: Worker, training: Training, watch: Watch, attempt: str
) -> Record:
    """Run the trial on its own workers, from its last saved state if it has one, and return its record.

    The trial's own exception is raised as TrialError, and a lost worker as Ray's own error.
    """
    system, root = training.location()
    # Ray's annotations still describe Train's first version, whose function returns nothing.
    trainer: Any = LeanTrainer(
        _on_each_worker,
        attempt=attempt,
        train_loop_config={
            "spec": spec,
            "data": data,
            "worker": worker,
            "training": training,
            "watch": watch,
            "attempt": attempt,
        },
        torch_config=_Config(),
        scaling_config=train.ScalingConfig(
            num_workers=training.workers,
            use_gpu=training.use_gpu,
            resources_per_worker={"CPU": 1} | ({"GPU": 1} if training.use_gpu else {}),
        ),
        run_config=train.RunConfig(
            name=spec.id,
            storage_path=root,
            storage_filesystem=system,
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
        ),
    )
    try:
        return Record.from_message(trainer.fit().return_value)
    except train.WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, TrialError):
                raise failure from None
        raise
    except ControllerNotStarted:
        # A kill can tear Ray's list of checkpoints, and its controller then cannot start. Without the list,
        # the next try begins again.
        training.discard(spec.id)
        raise
