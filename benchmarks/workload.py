"""The benchmarks' requests, and the audit of what came back. Both stream, so a million lines cost no memory."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

CHAT = "/v1/chat/completions"
MODEL = "chat"
# Python's own manual: real English, on every machine, that compresses as prose does.
PROSE = " ".join(word for word in " ".join(topics.values()).split() if word.isascii() and word.strip("*=+-|"))

Judge = Callable[[str, str], bool]  # whether this is the endpoint's answer to that prompt


def prose(seed: int, length: int) -> str:
    start = seed * 7919 % (len(PROSE) - length)
    return PROSE[start : start + length]


@dataclass(frozen=True)
class Workload:
    lines: int
    prompt_length: int = 830  # makes a line of 1 KB
    system_prompts: int = 0
    max_tokens: int = 512
    temperature: float = 1.0
    model: str = MODEL

    def prompt(self, index: int) -> str:
        return f"{prose(index, self.prompt_length)} ({index})"

    def body(self, index: int) -> dict[str, Any]:
        messages = [{"role": "user", "content": self.prompt(index)}]
        if self.system_prompts:
            messages.insert(0, {"role": "system", "content": prose(index % self.system_prompts, 400)})
        return {
            "model": self.model,
            "messages": messages,
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
        }

    def write(self, path: Path) -> Path:
        with path.open("w") as file:
            for index in range(self.lines):
                line = {"custom_id": f"r{index}", "method": "POST", "url": CHAT, "body": self.body(index)}
                print(json.dumps(line), file=file)
        return path

    def audit(self, output: Iterator[bytes], errors: Iterator[bytes], judge: Judge) -> int:
        """Each request once, in order, with the endpoint's own answer. Returns how many failed."""
        failed = [json.loads(line)["custom_id"] for line in errors]
        skipped = set(failed)
        if failed != [name for index in range(self.lines) if (name := f"r{index}") in skipped]:
            raise AssertionError("The error file has a stray, repeated or misplaced line.")
        expected = (index for index in range(self.lines) if f"r{index}" not in skipped)
        for index, line in zip_longest(expected, output):
            row: dict[str, Any] = json.loads(line) if line else {}
            if row.get("custom_id") != f"r{index}":
                raise AssertionError(f"The output has {row.get('custom_id')} where request {index} belongs.")
            if not judge(self.prompt(index), row["response"]["body"]["choices"][0]["message"]["content"]):
                raise AssertionError(f"The answer to request {index} is not the endpoint's.")
        return len(failed)
