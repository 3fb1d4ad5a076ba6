"""The command line, with workers that misbehave: `faulty_driver.py FAULTS_AS_JSON COMMAND...`.

`delay`: seconds that each job first waits. `hold`: a file; while it exists, jobs of seed 1 do not end.
`raise_for`: trials with this in their name always raise.
"""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from optdom.sweeps.cli import main
from optdom.trainables.worker import Worker

FAULTS = json.loads(sys.argv[1])


class FaultyWorker(Worker):
    def run(self, specs, domains):
        import ray

        import optdom_core

        time.sleep(FAULTS.get("delay", 0))
        while "hold" in FAULTS and specs[0].seed == 1 and Path(FAULTS["hold"]).exists():
            time.sleep(0.1)
        if any(FAULTS.get("raise_for", "nothing") in spec.name for spec in specs):
            raise ZeroDivisionError("on purpose")
        seen = {"node": ray.util.get_node_ip_address(), "pid": os.getpid(), "code": optdom_core.__file__}
        seen |= {
            "features_at": domains.features.ctypes.data,
            "features_copied": domains.features.flags.writeable,
        }
        return [
            replace(record, provenance=record.provenance | seen) for record in super().run(specs, domains)
        ]


if __name__ == "__main__":
    sys.exit(main(sys.argv[2:], worker=FaultyWorker))
