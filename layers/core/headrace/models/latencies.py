"""How long calls took."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from headrace.domain.replies import Trouble

PERCENTILES = (5, 25, 50, 75, 90, 95, 99)


@dataclass
class Round:
    """What one round of a check found."""

    latencies: list[float] = field(default_factory=list)  # of the inferences that passed
    troubles: list[Trouble] = field(default_factory=list)

    @property
    def requests(self) -> int:
        return len(self.latencies) + len(self.troubles)


def summarize(seconds: Iterable[float]) -> dict[str, float | None]:
    """The mean and the percentiles, each None where no call was answered."""
    ordered = sorted(seconds)
    summary = {"mean": round(fmean(ordered), 4) if ordered else None}
    return summary | {f"p{rank}": round(_percentile(ordered, rank), 4) if ordered else None for rank in PERCENTILES}


def _percentile(ordered: list[float], rank: int) -> float:
    below, part = divmod((len(ordered) - 1) * rank, 100)
    return ordered[below] + (ordered[below + 1] - ordered[below]) * part / 100 if part else ordered[below]
