"""The programs that a shell or a Ray job starts. `main` is the `optdom` command."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from optdom.trainables.trials.worker import Worker

from ..launch.entry import Command, parse_flags, run_program

# The commands other than the experiments. Each is a module in `commands/`, with `add_flags` and `run`.
_MODULES = {name: name for name in ("table", "compare", "report", "cell", "status", "log", "ui", "export")}
_MODULES |= {"predict": "predict", "to-domainbed": "to_domainbed", "data": "data", "features": "features"}
_MODULES |= {"list": "listing", "job": "job", "try": "try_row", "merge": "merge", "drop": "drop"}


def commands(wanted: str = "") -> list[Command]:
    """Return the command that has this name, without importing the others, or else every command."""
    if wanted in _MODULES:
        module = import_module(f"optdom.sweeps.commands.{_MODULES[wanted]}")
        resumes = wanted in ("cell", "features", "merge")
        return [Command(wanted, str(module.__doc__), module.add_flags, module.run, resumes)]
    from ..commands.experiments import EXPERIMENTS

    named = [experiment.as_command() for experiment in EXPERIMENTS if experiment.command == wanted]
    return named or [commands(name)[0] for name in (*(each.command for each in EXPERIMENTS), *_MODULES)]


def parse(words: list[str]) -> Namespace:
    """Return the flags of the command that `words` begin with. Their `run(flags)` runs it."""
    return parse_flags(commands(*words[:1]), words)


def main(arguments: Sequence[str] | None = None, *, worker: type[Worker] = Worker) -> int:
    """Run a command, and return its exit code.

    `worker` is for tests and benchmarks, whose trials must wait or fail on purpose.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    return run_program(commands(*words[:1]), words, worker)
