"""How a record passes between releases: older ones are migrated as they are read, and newer fields are kept.

A new field with a default needs no migration. For anything more, append a function to its kind's list. That
raises the format of this kind alone, which earlier releases then refuse to read.
"""

from collections.abc import Callable
from typing import Any

from headrace.domain.records import Record

Fields = dict[str, Any]

# The command writes the tables itself. Raise this, with the template's Format output, when it comes to write
# something that older functions would ignore. Raise OldestCommandFormat there when older commands would do harm.
STACK_FORMAT = 2

# By the name of a record's class. The first function turns format 1 into format 2, and so on.
MIGRATIONS: dict[str, list[Callable[[Fields], Fields]]] = {}


def format_of(kind: type[Record]) -> int:
    return 1 + len(MIGRATIONS.get(kind.__name__, []))


def migrate(kind: type[Record], fields: Fields, found: int) -> Fields:
    for migration in MIGRATIONS.get(kind.__name__, [])[found - 1 :]:
        fields = migration(fields)
    return fields


def with_unknown_fields(stored: Any, understood: Any, changed: Any) -> Any:
    """`changed`, and whatever of `stored` was lost when it was read as `understood`, at any depth."""
    match stored, understood, changed:
        case dict(), dict(), dict():
            unknown = {name: value for name, value in stored.items() if name not in understood}
            return unknown | {
                name: with_unknown_fields(stored.get(name), understood.get(name), value)
                for name, value in changed.items()
            }
        case list(), list(), list() if len(stored) == len(understood):
            return [_element(stored, understood, changed, index) for index in range(len(changed))]
    return changed


def _element(stored: list[Any], understood: list[Any], changed: list[Any], index: int) -> Any:
    """An element that is as it was may have moved. One that has changed is taken to be in its old place."""
    if changed[index] in understood:
        return stored[understood.index(changed[index])]
    if index < len(understood) and understood[index] not in changed:
        return with_unknown_fields(stored[index], understood[index], changed[index])
    return changed[index]
