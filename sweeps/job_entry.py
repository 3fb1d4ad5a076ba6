"""What a Ray job runs on the head: `[--status | --pack] sweep FLAGS... [--uploaded]`."""

import os
import sys
from pathlib import Path

from optdom_core.errors import UserError
from optdom_core.store import Store

from .arguments import build_parser, default_out
from .cli import main
from .transfer import pack


def run(words: list[str]) -> int:
    question = words.pop(0) if words[0].startswith("--") else None
    if words[-1] == "--uploaded":
        words[-1:] = ["--data-dir", str(Path.cwd())]
    # Ray deletes a job's own folder, and results must outlive it.
    os.chdir(Path.home())
    if question is None:
        return main([*words, "--address", "auto"])
    flags = build_parser().parse_args(words)
    out = flags.out or default_out(demo=flags.data_dir is None)
    if question == "--status":
        return main(["status", out])
    try:
        sys.stdout.writelines(pack(Store(out)))
    except UserError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
