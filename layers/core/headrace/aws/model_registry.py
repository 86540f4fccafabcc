"""The models in the registry table."""

from collections.abc import Sequence
from typing import Any

from headrace.aws.dynamodb import Table, skip
from headrace.domain.models import Model
from headrace.domain.profiles import Profile
from headrace.domain.records import Key, UnreadableRecord
from headrace.domain.registrations import LaterSettings, ModelEntry, Registration, as_first_released


class ModelRegistry:
    def __init__(self, table: Table) -> None:
        self._table = table

    def entry(self, name: str) -> ModelEntry | None:
        try:
            registration = self._table.get(Registration.at(name))
            return ModelEntry.of(registration, self._table.get(LaterSettings.at(name))) if registration else None
        except UnreadableRecord as error:
            return ModelEntry(name, {}, damage=str(error))

    def entries(self) -> list[ModelEntry]:
        """In order of name, the unreadable ones too."""
        damaged: dict[str, ModelEntry] = {}

        def note(key: Key[Any], error: UnreadableRecord) -> None:
            damaged[key.sk] = ModelEntry(key.sk, {}, damage=str(error))

        registrations = self._table.partition(Registration, Registration.PARTITION, note)
        later = {each.name: each for each in self._table.partition(LaterSettings, LaterSettings.PARTITION, note)}
        entries = {each.name: ModelEntry.of(each, later.get(each.name)) for each in registrations} | damaged
        return [entries[name] for name in sorted(entries)]

    def usable(self, name: str) -> Model | None:
        """None unless it is registered and can be read."""
        entry = self.entry(name)  # by GetItem, which is all that some functions may do here
        return entry.model if entry and not entry.problem else None

    def usable_among(self, names: Sequence[str]) -> dict[str, Model]:
        """Like `usable` for each, in one read."""
        damaged: set[str] = set()
        keys: list[Key[Any]] = [*map(Registration.at, names), *map(LaterSettings.at, names)]
        records = self._table.get_many(keys, lambda key, _: damaged.add(key.sk))
        later = {each.name: each for each in records if isinstance(each, LaterSettings)}
        entries = [ModelEntry.of(each, later.get(each.name)) for each in records if isinstance(each, Registration)]
        return {entry.name: entry.model for entry in entries if not (entry.problem or entry.name in damaged)}

    def put(self, model: Model, now: float) -> None:
        """Add the model, or replace its settings and turn it on."""
        settings, held = model.model_dump(mode="json", exclude_unset=True), self.entry(model.name)
        if held and held.damage:
            self.delete(model.name)
        created_at = held.created_at if held and not held.damage else int(now)
        # The later settings come first: without its headers, say, a model must not be called.
        self._table.upsert(LaterSettings(model.name, created_at), lambda later: later.redefine(settings, created_at))
        definition = as_first_released(settings)
        self._table.upsert(Registration(model.name, definition, created_at), lambda it: it.redefine(definition))

    def set_concurrency(self, name: str, calls: int) -> None:
        self._table.change(Registration.at(name), lambda it: it.set_concurrency(calls))

    def deactivate(self, name: str, reason: str) -> None:
        self._table.change(Registration.at(name), lambda it: it.deactivate(reason))

    def keep_profile(self, profile: Profile) -> None:
        self._table.delete(profile.key)
        self._table.create(profile)

    def profiles(self) -> dict[str, Profile]:
        return {each.model: each for each in self._table.partition(Profile, Profile.PARTITION, skip)}

    def delete(self, name: str) -> None:
        self._table.delete(Registration.at(name))
        self._table.delete(LaterSettings.at(name))
        self._table.delete(Profile.at(name))
