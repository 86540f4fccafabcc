"""Runs the benchmarks and prints their table. Exits with 1 if a figure is missed or an audit fails."""

import argparse
import sys
import time
import traceback

from benchmarks.catalog import ALL, DEFAULT, EXTRA
from benchmarks.report import FIGURES, RESULTS, TARGETS, Report, Row, table


def run(name: str, scale: float) -> Report:
    print(f"{name}...", end=" ", file=sys.stderr, flush=True)
    began = time.monotonic()
    try:
        report = ALL[name](scale)
    except Exception as error:  # noqa: BLE001 - the other benchmarks' minutes should not be lost
        traceback.print_exc()
        report = Report([Row(name, f"broke: {type(error).__name__}", met=False)], {})
    report.scale = scale
    report.save(name)
    print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    return report


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choices = f"{', '.join(DEFAULT)} (the default is all of those), {', '.join(EXTRA)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size, from 0.01 to 10")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ALL]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(ALL)}.")
    if not 0.01 <= options.scale <= 10:
        parser.error("--scale must be from 0.01 to 10.")
    reports = [run(name, options.scale) for name in options.names or DEFAULT]
    print(*(report.details for report in reports if report.details), table(reports, FIGURES + TARGETS), sep="\n\n")
    print(f'Saved in {RESULTS.name}/. "python -m benchmarks.page" puts them into the docs.', file=sys.stderr)
    return int(any(row.met is False for report in reports for row in report.rows))


if __name__ == "__main__":
    sys.exit(main())
