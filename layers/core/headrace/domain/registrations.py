"""A model as the registry stores it."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from headrace.domain.models import Model
from headrace.domain.records import Key, Record


@dataclass
class Registration(Record):
    PARTITION: ClassVar[str] = "model"

    name: str
    definition: dict[str, Any]
    created_at: int
    deactivated: str | None = None  # why it takes no new batches

    @classmethod
    def at(cls, name: str) -> Key[Self]:
        return Key(cls, cls.PARTITION, name)

    @property
    def key(self) -> Key[Self]:
        return self.at(self.name)

    @property
    def model(self) -> Model:
        return Model.model_validate(self.definition)

    def redefine(self, definition: dict[str, Any]) -> None:
        self.definition, self.deactivated = definition, None

    def set_concurrency(self, calls: int) -> None:
        self.definition["max_concurrency"] = calls

    def deactivate(self, reason: str) -> None:
        self.deactivated = reason
