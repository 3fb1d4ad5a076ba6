"""What a Ray job runs on the head: `[--status | --pack] COMMAND FLAGS...`."""

import os
import sys
from pathlib import Path

from optdom_core.errors import UserError
from optdom_core.store import Store

from .arguments import out_of
from .cli import main, parse
from .shipping import UPLOADED
from .transfer import pack


def run(words: list[str]) -> int:
    question = words.pop(0) if words[0].startswith("--") else None
    words = [word.replace(UPLOADED, str(Path.cwd())) for word in words]
    # Ray deletes a job's own folder, and results must outlive it.
    os.chdir(Path.home())
    if question is None:
        return main([*words, "--address", "auto"])
    out = out_of(parse(words))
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
