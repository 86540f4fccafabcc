"""Tokens and cost, by day, model and owner."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from headrace.api.errors import Refusal
from headrace.console.api import Json
from headrace.console.batches import attachment
from headrace.console.charts import Scale
from headrace.console.visit import Reply, Visit
from headrace.domain.reports import UsageRow
from headrace.domain.usage import total_cost
from headrace.domain.usage_csv import usage_csv

MOST_SERIES = 6  # the style sheet has as many colours


@dataclass(frozen=True)
class Total:
    name: str
    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float | None

    @classmethod
    def of(cls, name: str, rows: list[Json]) -> "Total":
        counts = ("requests", "input_tokens", "cached_tokens", "output_tokens")
        requests, inputs, cached, outputs = (sum(row[count] for row in rows) for count in counts)
        return cls(name, requests, inputs, cached, outputs, total_cost(row["cost"] for row in rows))


def show_usage(visit: Visit) -> Reply:
    days, usage = _month(visit)
    rows, show = usage["data"], "cost" if visit.query.get("show") == "cost" else "tokens"
    by_model = _totals(rows, "model")
    series = [total.name for total in by_model[: MOST_SERIES - (len(by_model) > MOST_SERIES)]]
    stacks = {day.isoformat(): [0.0] * min(len(by_model), MOST_SERIES) for day in days}
    for row in rows:
        value = (row["cost"] or 0) if show == "cost" else row["input_tokens"] + row["output_tokens"]
        stacks[row["date"]][series.index(row["model"]) if row["model"] in series else -1] += value
    return visit.page(
        "usage",
        days=days,
        months=[f"{days[0] - timedelta(1):%Y-%m}", f"{days[0]:%Y-%m}", f"{days[-1] + timedelta(1):%Y-%m}"],
        show=show,
        total=Total.of("", rows),
        by_model=by_model,
        by_owner=_totals(rows, "owner"),
        by_day=sorted(_totals(rows, "date"), key=lambda total: total.name),
        budgets=usage["budgets"],
        series=series + ["Other models"] * (len(by_model) > MOST_SERIES),
        stacks=list(stacks.values()),
        scale=Scale.up_to(max(map(sum, stacks.values()))),
    )


def download(visit: Visit) -> Reply:
    days, usage = _month(visit)
    text = usage_csv(UsageRow(**row) for row in usage["data"])
    return attachment(f"usage-{days[0]:%Y-%m}.csv", "text/csv; charset=utf-8", text)


def _month(visit: Visit) -> tuple[list[date], Json]:
    """Its days, and the API's reply for them."""
    month = visit.query.get("month") or f"{datetime.fromtimestamp(visit.stack.now(), UTC):%Y-%m}"
    try:
        first = date.fromisoformat(f"{month}-01")
        if not 2000 <= first.year < 3000:
            raise ValueError
    except ValueError:
        raise Refusal.invalid("month", "That is not a month. Write it as in 2027-01.") from None
    days = [day for n in range(31) if (day := first + timedelta(n)).month == first.month]
    return days, visit.api.get("/usage", start=days[0], end=days[-1], owner=visit.query.get("owner"))


def _totals(rows: list[Json], by: str) -> list[Total]:
    """The largest first."""
    groups: defaultdict[str, list[Json]] = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row)
    totals = (Total.of(name, group) for name, group in groups.items())
    return sorted(totals, key=lambda total: -total.input_tokens - total.output_tokens)
