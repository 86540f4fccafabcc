"""Error lines grouped by cause, and the kind of remedy that each cause has."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

MAX_CAUSES = 200  # further ones are counted by their code alone

Remedy = Literal["retry", "more_time", "smaller_reply", "server_log", "settings", "change", "model", "input"]

# By the pattern of a cause's code. Any other is a fault of the input file.
_REMEDIES: dict[str, Remedy] = {
    r"batch_cancelled|batch_expired|connection_error|invalid_answer|HTTP (2..|408|409|425|429|5..)": "retry",
    r"request_timeout": "more_time",
    r"answer_too_large": "smaller_reply",
    r"request_crashed_endpoint": "server_log",
    r"HTTP (3..|401|403|404|405|407)": "settings",
    r"HTTP ...": "change",
    r"model_not_found": "model",
}


@dataclass
class Cause:
    code: str
    count: int
    custom_id: str | None  # of the first line that failed so
    message: str

    @property
    def remedy(self) -> Remedy:
        return next((remedy for codes, remedy in _REMEDIES.items() if re.fullmatch(codes, self.code)), "input")


class Causes:
    """Counts errors. Messages that differ only in numbers and quotations are one cause."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Cause] = {}

    def add(self, code: str, message: str, custom_id: str | None) -> None:
        key = code, re.sub(r'\d+|"[^"]*"|It said: .*', "", message, flags=re.DOTALL)[:60]
        if key not in self._found and len(self._found) >= MAX_CAUSES:
            key = code, ""
        self._found.setdefault(key, Cause(code, 0, custom_id, message)).count += 1

    def commonest(self) -> list[Cause]:
        return sorted(self._found.values(), key=lambda cause: -cause.count)


def causes_of(error_lines: Iterable[bytes]) -> list[Cause]:
    found = Causes()
    for line in map(json.loads, error_lines):
        found.add(*complaint_in(line), line["custom_id"])
    return found.commonest()


def complaint_in(line: Mapping[str, Any]) -> tuple[str, str]:
    """An error line's code and message."""
    if line["error"] or line["response"] is None:
        error = line["error"] or {}
        return error.get("code", ""), error.get("message", "")
    said = line["response"]["body"]
    for name in ("error", "message", "detail"):  # servers nest their message in different ways
        said = said.get(name) or said if isinstance(said, dict) else said
    return f"HTTP {line['response']['status_code']}", (said if isinstance(said, str) else json.dumps(said))[:500]
