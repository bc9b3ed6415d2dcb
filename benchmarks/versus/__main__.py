"""Time Keelwright and the kubeadm procedure in turn, and print the results against their aims. Needs root.

Each measurement goes into results.json at once, and the same command takes only those that are missing.
"""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks.versus import keelwright_side, kubeadm_side
from benchmarks.versus.chart import chart
from benchmarks.versus.results import KEELWRIGHT, KUBEADM, OPERATIONS, SIDES, Results
from benchmarks.versus.summary import markdown
from benchmarks.versus.turn import Turn
from keelwright.errors import KeelwrightError

_TAKERS = {KEELWRIGHT: keelwright_side.take, KUBEADM: kubeadm_side.take}


def parse_options():
    parser = argparse.ArgumentParser("python -m benchmarks.versus", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how many there shall be; 0 only reports (default: 3)")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument(
        "--operations", nargs="+", choices=OPERATIONS, default=OPERATIONS, metavar="NAME", help="of %(choices)s"
    )
    parser.add_argument("--again", action="store_true", help="first set aside what these sides and operations have")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/bench"),
        help="for results.json, summary.md, chart.svg and the logs (default: %(default)s)",
    )
    return parser.parse_args()


def report(results):
    summary = markdown(results)
    results.file.with_name("summary.md").write_text(summary)
    if drawing := chart(results):
        results.file.with_name("chart.svg").write_text(drawing)
    print(summary, end="")


def main():
    options = parse_options()
    # So that the lab is taken down.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    options.folder.mkdir(parents=True, exist_ok=True)
    results = Results.read(options.folder / "results.json")
    if options.again:
        results.supersede(options.sides, options.operations)
    try:
        for number, side, operations in results.turns(options.rounds, options.sides, options.operations):
            print(f"round {number}, {side}: {' '.join(operations)}", file=sys.stderr, flush=True)
            _TAKERS[side](Turn(results, number, side, operations))
    finally:
        report(results)


if __name__ == "__main__":
    try:
        main()
    except KeelwrightError as error:
        sys.exit(f"error: {error.message} {error.remedy}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command, without --again, to go on.")
