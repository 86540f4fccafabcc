"""Cutting validated lines into shards, one per model."""

from dataclasses import replace

from headrace.domain.plans import Cut, Part, Plan, Position, ShardLines, Skipped
from headrace.domain.shards import shard_id
from headrace.inputs.lines import BadLine, Line

MOST_LINES = 1000
MOST_BYTES = 4 << 20
FEWEST_LINES = 16
CUTS_PER_LANE = 4


class Cutter:
    def __init__(self, batch_id: str, plan: Plan, file_size: int) -> None:
        self._batch_id, self._plan, self._file_size = batch_id, plan, file_size
        self._reset()

    def _reset(self) -> None:
        self._lines: dict[str, list[Line]] = {}
        self._skipped: list[Skipped] = []
        self._count = self._bytes = 0
        self._enough = MOST_BYTES

    @property
    def is_empty(self) -> bool:
        return not self._count

    @property
    def is_full(self) -> bool:
        if self._count >= MOST_LINES or self._bytes >= MOST_BYTES:
            return True
        return self._count >= FEWEST_LINES and self._bytes >= self._enough

    def add(self, line: Line | BadLine) -> None:
        self._count += 1
        if isinstance(line, BadLine):
            self._skipped.append(Skipped(line.number, line.custom_id, line.fault, line.raw))
            self._bytes += len(line.raw)
            return
        self._bytes += len(line.body) + len(line.custom_id)
        if line.model not in self._lines:
            self._lines[line.model] = []
            # A shard is worked by one lane, so a small file is cut finer.
            if (lanes := self._plan.catalog[line.model].lanes) > 1:
                self._enough = min(self._enough, self._file_size // (lanes * CUTS_PER_LANE))
        self._lines[line.model].append(line)

    def cut(self, position: Position) -> tuple[Cut, dict[str, ShardLines]]:
        """Close the cut that ends at `position`, and move the plan past it."""
        plan = self._plan
        cut = Cut(plan.cuts, {}, self._skipped, [part.shards for part in plan.parts])
        shards = {}
        for model, lines in self._lines.items():
            index = self._part_of(model, lines[0].number)
            part = plan.parts[index]
            name = shard_id(self._batch_id, index, part.shards)
            cut.shards[name] = [(line.number, line.custom_id) for line in lines]
            shards[name] = ShardLines(cut.number, [(line.number, line.custom_id, line.body) for line in lines])
            plan.parts[index] = replace(part, shards=part.shards + 1, lines=part.lines + len(lines))
        plan.position, plan.cuts, plan.skipped = position, plan.cuts + 1, plan.skipped + len(self._skipped)
        self._reset()
        return cut, shards

    def _part_of(self, model: str, line: int) -> int:
        models = [part.model for part in self._plan.parts]
        if model in models:
            return models.index(model)
        self._plan.parts.append(Part(model, line))
        return len(models)
