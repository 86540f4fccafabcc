"""What the last `headrace models profile` measured."""

from dataclasses import dataclass
from typing import ClassVar, Self

from headrace.domain.records import Key, Record


@dataclass(frozen=True)
class Rates:
    concurrency: int
    requests_per_second: float
    tokens_per_second: float


@dataclass
class Profile(Record):
    PARTITION: ClassVar[str] = "profile"

    model: str
    measured_at: int
    levels: list[Rates]
    recommended: int | None

    @classmethod
    def at(cls, model: str) -> Key[Self]:
        return Key(cls, cls.PARTITION, model)

    @property
    def key(self) -> Key[Self]:
        return self.at(self.model)
