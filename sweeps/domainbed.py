"""DomainBed on frozen features: Tables 1, 4 and 5 of the paper.

    python sweeps/domainbed.py --data-dir DATA --backbone clip-l --algorithms probe cad --out RUNS

Cost: 1,100 trials a trained row over the five benchmarks; docs/performance.md has the times.
The paper finds, for CLIP L + CAD on PACS: 94.9 under oracle selection, 93.5 under source validation.
With no data it runs a small sweep on rotated digits. `optdom sweep` is the same command.
"""

import sys

from optdom.sweeps.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
