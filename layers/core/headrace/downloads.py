"""A download that is taken up where it broke: from S3, from the API, or from a model hub."""

import time
from collections.abc import Callable, Iterable, Iterator

from headrace.inputs.encodings import past

PAUSES = (0.25, 1, 3)  # seconds before each further try of a download that is getting nowhere


def resumed(
    open_at: Callable[[int], Iterable[bytes]],
    may_pass: Callable[[Exception], bool],
    *,
    offset: int = 0,
    size: int | None = None,
) -> Iterator[bytes]:
    """The bytes from `offset` on. `open_at(n)` gives them from byte n, for as long as its connection lasts."""
    pauses = iter(PAUSES)
    while size is None or offset < size:
        try:
            for chunk in open_at(offset):
                offset, pauses = offset + len(chunk), iter(PAUSES)
                yield chunk
            return
        except Exception as error:
            if not may_pass(error) or (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def range_from(offset: int) -> dict[str, str]:
    return {"Range": f"bytes={offset}-"} if offset else {}


def body_from(offset: int, status: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The reply to `range_from(offset)`, also from a server that ignores ranges."""
    return past(0 if status == 206 else offset, chunks)
