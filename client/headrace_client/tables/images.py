"""A cell that names an image, as a chat message takes it."""

import base64
import re
from pathlib import Path

from headrace.domain.faults import quoted
from headrace_client.tables.task import RowError

MAX_IMAGE_BYTES = 11 << 20  # in base64, that still fits a request's 16 MiB

# By content, so that a cell cannot have any other file of this machine sent away.
_KINDS = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


def image_url(cell: object, folder: Path) -> str:
    """A relative path is looked for in `folder`, and then in the current one."""
    if isinstance(cell, dict):  # as Hugging Face's data sets hold one
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return _data_url(cell, "the cell")
    name = str(cell).strip()
    if name.lower().startswith(("http://", "https://", "data:image/")):
        return name
    try:
        path = next((path for path in (folder / name, Path(name)) if path.is_file()), None)
        if path is None:
            raise RowError("invalid_image", f"there is no file {quoted(name)}, beside the table or in this folder.")
        with path.open("rb") as file:
            return _data_url(file.read(MAX_IMAGE_BYTES + 1), quoted(name))
    except OSError as error:
        raise RowError("invalid_image", f"cannot read {quoted(name)}: {error.strerror}.") from error


def _data_url(content: bytes, what: str) -> str:
    kind = next((kind for kind, opening in _KINDS.items() if re.match(opening, content, re.DOTALL)), None)
    if kind is None:
        raise RowError("invalid_image", f"{what} is not PNG, JPEG, GIF or WebP. Convert it.")
    if len(content) > MAX_IMAGE_BYTES:
        raise RowError("invalid_image", f"{what} is over {MAX_IMAGE_BYTES >> 20} MiB. Scale it down.")
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
