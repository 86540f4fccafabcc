"""The further options of `map` and `embed`. docs/tables.md describes them, as the command's."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from pydantic import BaseModel


class TableOptions(TypedDict, total=False):
    body: Mapping[str, object] | None  # fields of each request, as --set gives them
    prefix: str  # for the names of the new columns
    fresh: bool  # ask again, whatever is kept
    completion_window: str
    sheet: str | None
    encoding: str
    escape: bool  # whether a formula in CSV output gets a leading '


class MapOptions(TableOptions, total=False):
    system: str | None
    schema: type[BaseModel] | Mapping[str, Any] | str | os.PathLike[str] | None
    image: str | Sequence[str] | None  # the columns that name or hold images
    answers: int  # for each row, as that many rows
