"""Hold every GPU path to the CPU's results, time a 200-trial row, and write one JSON report.

    python benchmarks/gpu_check.py [--out REPORT.json] [--only PART ...] [--device cpu --small]

It needs torch, torchvision, timm, scikit-learn and pandas, but no data, download or install, and it ends
within eight minutes. Each part has its own process, because after some CUDA errors every later call fails.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

CHECKS = ("stacks", "probes", "cuda_graphs", "end_to_end", "extraction")
# The parts of one round run at once, and are stopped this many seconds after the start of the first round.
ROUNDS = [(CHECKS, 130), (("row",), 260), (("baseline",), 370), (("row_with_graphs",), 465)]
Report = dict[str, Any]


def use_this_checkout() -> None:
    """Make the checkout's folders importable under their installed names."""
    checkout = str(Path(__file__).resolve().parents[1])
    sys.path.insert(0, checkout)
    sys.modules["optdom"] = package = ModuleType("optdom")
    package.__path__ = [checkout]


def be_part(name: str, device: str, small: bool) -> None:
    """Run one part in this process. Each finding is printed at once, so a part that is stopped keeps them."""
    use_this_checkout()
    import gpu_agreement
    import gpu_timing

    part = getattr(gpu_agreement if name in CHECKS else gpu_timing, name)
    for finding in part(device, small):
        print(f"finding {json.dumps(finding)}", flush=True)


def run_part(name: str, flags: argparse.Namespace, seconds: float) -> Report:
    """Run one part in a process of its own for at most this long, and return its report."""
    command = [sys.executable, __file__, "--part", name, "--device", flags.device, *["--small"] * flags.small]
    started, error = time.perf_counter(), None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            printed, said = process.communicate(timeout=seconds)
            error = f"exit status {process.returncode}\n{said[-3000:]}" if process.returncode else None
        except subprocess.TimeoutExpired:
            process.kill()
            printed, error = process.communicate()[0], f"stopped after {seconds:.0f} s"
    findings: Report = {}
    for line in printed.splitlines():
        if line.startswith("finding "):
            findings |= json.loads(line.removeprefix("finding "))
    failed = [key for key, each in findings.items() if isinstance(each, dict) and each.get("holds") is False]
    status = "failed" if error or failed else "skipped" if "skipped" in findings else "passed"
    print(f"{name}: {status}", *failed, *(error or "").splitlines()[-1:], sep="; ", flush=True)
    return {"status": status, "seconds": time.perf_counter() - started, "error": error, "findings": findings}


def speed_ups(parts: dict[str, Report]) -> dict[str, float]:
    """Return how many times the baseline's speed each row reached, if both were timed in full."""
    each = {
        name: part["findings"]["seconds_a_trial"]
        for name, part in parts.items()
        if name not in CHECKS and part["status"] == "passed"
    }
    plain = each.pop("baseline", None)
    return {name: plain / seconds for name, seconds in each.items() if plain}


def main() -> None:
    """Run the rounds, and rewrite the report after each. The exit status is 1 if any part has failed."""
    names = [name for own, _ in ROUNDS for name in own]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script out")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.part:
        return be_part(flags.part, flags.device, flags.small)
    started = time.perf_counter()
    import torch

    if flags.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --device cpu --small tries the script out")
    device = torch.cuda.get_device_name() if flags.device == "cuda" else "cpu"
    report: Report = {"device": device, "torch": torch.__version__, "small": flags.small, "parts": {}}
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    for own, end in ROUNDS:
        left = max(1.0, started + end - time.perf_counter())
        with ThreadPoolExecutor(len(own)) as pool:
            running = {name: pool.submit(run_part, name, flags, left) for name in own if name in flags.only}
        report["parts"] |= {name: future.result() for name, future in running.items()}
        report |= {"times_the_baseline": speed_ups(report["parts"]), "seconds": time.perf_counter() - started}
        flags.out.write_text(json.dumps(report, indent=2) + "\n")
    print(flags.out)
    sys.exit(any(part["status"] == "failed" for part in report["parts"].values()))


if __name__ == "__main__":
    main()
