"""Puts the last saved results into the docs, and draws their plot of hand-overs: python -m benchmarks.page"""

import re
import sys

from benchmarks.catalog import ALL, DEFAULT
from benchmarks.gpu import CHART
from benchmarks.plot import plot
from benchmarks.report import ROOT, Report, table

PAGES = (ROOT / "docs" / "performance.md", ROOT / "README.md")
PLOT = ROOT / "docs" / "in-flight.svg"


def main() -> None:
    reports = {name: report for name in ALL if (report := Report.load(name)) and report.figures}
    if not reports:
        sys.exit("There are no results. First run: python -m benchmarks")
    together = [name for name in DEFAULT if name != "gpu"]  # the others have a table each
    blocks = {
        name: report.details if name in together else f"{table([report])}\n\n{report.details}".strip()
        for name, report in reports.items()
    }
    if missing := [name for name in together if name not in reports]:
        print(f"The main table stays as it is, for want of: {' '.join(missing)}", file=sys.stderr)
    else:
        blocks["table"] = table([reports[name] for name in together])

    if CHART.exists():
        blocks["chart"] = (
            f"![GPU time over the ideal, for Headrace, a bare loop and saturate]({CHART.relative_to(ROOT)})"
        )

    def refill(match: re.Match[str]) -> str:
        return f"<!-- figures: {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->" if match[1] in blocks else match[0]

    for page in PAGES:
        page.write_text(re.sub(r"<!-- figures: (\w+) -->.*?<!-- end -->", refill, page.read_text(), flags=re.DOTALL))
    if "handovers" in reports:
        figures = reports["handovers"].figures
        PLOT.write_text(plot(figures["in_flight"], figures["step"], figures["handovers"], figures["slots"]))


if __name__ == "__main__":
    main()
