"""What the last `headrace models profile` measured."""

from dataclasses import dataclass

from headrace.domain.records import NamedRecord


@dataclass(frozen=True)
class Rates:
    concurrency: int
    requests_per_second: float
    tokens_per_second: float


@dataclass
class Profile(NamedRecord):
    PARTITION = "profile"

    model: str
    measured_at: int
    levels: list[Rates]
    recommended: int | None
