"""A folder's parts, joined into one input file, and the way back from its lines to theirs."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

from headrace.domain.faults import Unreadable, quoted
from headrace_client.errors import HeadraceError
from headrace_client.parts import Part, reading
from headrace_client.replies import Batch
from headrace_client.results import Result
from headrace_client.validate import reader_of

_PLACE = re.compile(r"^line (?P<own>\d+)(?=: )|(?<= is on )line (?P<other>\d+)(?= too\. Give)")


class Joined:
    def __init__(self, parts: Iterable[Part], path: Path) -> None:
        """Each part may be saved in its own way: gzipped or not, in any encoding that a batch takes."""
        self._names: list[str] = []
        self._above: list[int] = []  # how many lines stand above each
        lines = 0
        with path.open("wb") as file:
            for part in parts:
                self._names.append(part.name)
                self._above.append(lines)
                last = 0
                try:
                    with reading(part.name):
                        for number, text in reader_of(part.path):
                            file.write(b"\n" * (number - last - 1) + text + b"\n")
                            last = number
                except Unreadable as unreadable:
                    raise HeadraceError(f"{quoted(part.name)}: {unreadable}") from unreadable
                lines += last

    def place(self, line: int) -> tuple[str, int]:
        index = max(bisect_left(self._above, line) - 1, 0)
        return self._names[index], line - self._above[index]

    def message(self, text: str) -> str:
        """A fault's message, naming the part and its own line."""

        def renamed(found: re.Match[str]) -> str:
            name, line = self.place(int(found["own"] or found["other"]))
            return f"{quoted(name)}, line {line}" if found["own"] else f"line {line} of {quoted(name)}"

        return _PLACE.sub(renamed, text)

    def batch(self, batch: Batch) -> Batch:
        for fault in batch.errors.data if batch.errors else ():
            fault.message, fault.line = self.message(fault.message), fault.line and self.place(fault.line)[1]
        return batch

    def result(self, result: Result) -> Result:
        if not result.failed or (line := json.loads(result.text))["response"]:
            return result
        if (message := self.message(line["error"]["message"])) == line["error"]["message"]:
            return result
        line["error"]["message"] = message
        return Result(json.dumps(line, separators=(",", ":")).encode() + b"\n", failed=True)
