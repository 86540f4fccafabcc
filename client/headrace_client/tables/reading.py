"""What the readers of all formats share: their options, and the lines of a text file."""

import gzip
import zlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial

from headrace.domain.faults import quoted
from headrace_client.errors import UsageError
from headrace_client.parts import Part

MAX_CELL = 8 << 20  # characters
MAX_LINE = 2 * MAX_CELL


@dataclass
class Reading:
    wanted: Sequence[str]  # the columns by which the header is known
    say: Callable[[str], None]
    sheet: str | None = None
    encoding: str = "utf-8"
    skipped: int = 0  # wholly empty rows so far


def lines_of(part: Part, encoding: str) -> Generator[str, None, None]:
    """Each with its ending."""
    opener = gzip.open if part.name.lower().endswith(".gz") else open
    number = 0
    try:
        # Bytes that cannot be decoded pass as surrogates, so that the message can name their line.
        with opener(part.path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise UsageError(f"{part.name} line {number:,} is over {MAX_LINE:,} characters. Shorten the row.")
                if not line.isascii():
                    line.encode()
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise UsageError(
            f"{part.name} line {max(number, 1):,} is not {encoding} text. Save the file as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except LookupError as error:
        raise UsageError(f"--encoding {quoted(encoding)} is unknown. Give one such as cp1252 or utf-16.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{part.name} is not whole gzip: {error}. Get the file again.") from error
