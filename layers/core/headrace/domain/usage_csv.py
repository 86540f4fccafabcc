"""Usage for a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

from headrace.domain.reports import UsageRow

_VALUE_WORDS = r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]?[0-9]+"
_COUNTS = ("requests", "input_tokens", "cached_tokens", "output_tokens")


def usage_csv(rows: Iterable[UsageRow]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(("date", "owner", "model", *_COUNTS, "cost"))
    for row in rows:
        counts = [getattr(row, name) for name in _COUNTS]
        cost = "" if row.cost is None else f"{row.cost:.12f}".rstrip("0").rstrip(".")
        writer.writerow((row.date, _as_text(row.owner), _as_text(row.model), *counts, cost))
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run the name `=A1`, and turn `007`, `1e5`, `3-4` or `true` into something else."""
    is_plain = re.match(r"[^\W\d]", name) and not re.fullmatch(_VALUE_WORDS, name, re.IGNORECASE)
    return name if is_plain else f"'{name}"
