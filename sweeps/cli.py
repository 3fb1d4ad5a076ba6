"""The `optdom` command: results on standard output, all else on standard error."""

import logging
import os
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from optdom.trainables.worker import Worker
from optdom_core.errors import SweepFailed, UserError

from .arguments import EXPERIMENTS, build_parser
from .placement import is_job_address, resolve_address

log = logging.getLogger("optdom")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def messages_shown() -> Iterator[None]:
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])


def parse(words: list[str], worker: type[Worker] = Worker) -> Namespace:
    """The flags, with a --config file spelt out. `arguments` has the words that say the same."""
    parser = build_parser(words[0] if words else None)
    flags = parser.parse_args(words)
    if getattr(flags, "config", None):
        from .config_file import with_config

        flags = parser.parse_args(words := with_config(words, flags))
    flags.worker, flags.arguments = worker, words
    return flags


def run_command(flags: Namespace) -> None:
    if flags.command in EXPERIMENTS:
        if is_job_address(address := resolve_address(flags.address)):
            from .remote_jobs import submit

            return submit(address, flags)
        if flags.detach:
            raise UserError("--detach is for a sweep that is submitted with --address http://HOST:PORT")
    flags.run(flags)


@messages_shown()
def main(arguments: Sequence[str] | None = None, *, worker: type[Worker] = Worker) -> int:
    """Exits with 1 if trials failed, 2 for a mistake of the user's, and 130 when stopped.

    `worker` is for tests and benchmarks, whose trials must wait or fail on purpose.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)

    # Slurm and `ray job stop` send SIGTERM, and a script's background command starts with SIGINT ignored.
    previous = {
        stop: signal.signal(stop, signal.default_int_handler) for stop in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        run_command(parse(arguments, worker))
    except UserError as error:
        log.error("%s", error)
        return 2
    except SweepFailed as error:
        log.error("%s", error)
        return 1
    except KeyboardInterrupt:
        if arguments and arguments[0] in (*EXPERIMENTS, "cell", "features"):
            again = shlex.join(["optdom", *arguments])
            log.info(
                "Stopped. What had finished is saved. To resume, run the same command again:\n  %s", again
            )
        return 130
    except BrokenPipeError:
        # As under `| head`. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
    return 0


if __name__ == "__main__":
    sys.exit(main())
