"""The lines and tokens of the last half minute. They are noted by writes that are made anyway."""

from dataclasses import dataclass, field

SLICE, SECONDS = 5, 30


@dataclass(frozen=True)
class Recent:
    slices: list[tuple[int, int, int]] = field(default_factory=list)  # (its start, lines, tokens), oldest first

    @classmethod
    def of(cls, lines: int, tokens: int, now: float) -> "Recent":
        return cls([(int(now // SLICE * SLICE), lines, tokens)])

    def __add__(self, other: "Recent") -> "Recent":
        sums: dict[int, tuple[int, int]] = {}
        for start, lines, tokens in self.slices + other.slices:
            before = sums.get(start, (0, 0))
            sums[start] = before[0] + lines, before[1] + tokens
        newest = max(sums, default=0)
        return Recent([(start, *sums[start]) for start in sorted(sums) if start > newest - SECONDS])

    def rates(self, began: float, now: float) -> tuple[float, float]:
        """Lines and tokens a second, for work that `began` then."""
        since = now // SLICE * SLICE + SLICE - SECONDS
        counted = [(lines, tokens) for start, lines, tokens in self.slices if start >= since]
        seconds = max(now - max(since, began), 1.0)
        return sum(lines for lines, _ in counted) / seconds, sum(tokens for _, tokens in counted) / seconds
