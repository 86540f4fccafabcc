"""The docs' charts, as SVG."""

from collections.abc import Mapping, Sequence

WIDTH, HEIGHT = 760, 260
LEFT, RIGHT, TOP, BOTTOM = 48, 744, 44, 216
COLORS = ("#1d4ed8", "#9ca3af", "#ea9a5b")
BAR, GAP, BARS_LEFT = 13, 12, 285


def plot(in_flight: list[float], step: float, handovers: list[float], slots: int) -> str:
    seconds = len(in_flight) * step

    def x(time: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * time / seconds)

    def y(calls: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * calls / slots, 1)

    parts = [label(LEFT, 16, "Calls in flight", "start")]
    for calls in range(0, slots + 1, slots // 4):
        parts += [f'<path d="M{LEFT} {y(calls)}H{RIGHT}" stroke="#ddd"/>', label(LEFT - 8, y(calls) + 4, calls, "end")]
    parts += [label(x(time), BOTTOM + 18, time) for time in range(0, int(seconds) + 1, 10)]
    parts.append(label((LEFT + RIGHT) / 2, HEIGHT - 8, "Seconds from the first call"))
    for time in handovers:
        parts.append(f'<path d="M{x(time)} {TOP - 8}V{BOTTOM}" stroke="#c2410c" stroke-dasharray="4 3"/>')
        parts.append(label(x(time), TOP - 12, "hand-over", color="#c2410c"))
    points = " ".join(f"{x((index + 0.5) * step)},{y(calls):g}" for index, calls in enumerate(in_flight))
    parts.append(f'<polyline points="{points}" fill="none" stroke="#1d4ed8" stroke-width="1.5"/>')
    return _svg(parts, HEIGHT)


def bars(title: str, names: Sequence[str], groups: Mapping[str, Mapping[str, float]]) -> str:
    """A group of bars for each job, with a line at 1."""
    unit = (RIGHT - BARS_LEFT - 32) / max(value for group in groups.values() for value in group.values())
    colors, parts, top = dict(zip(names, COLORS, strict=True)), [label(16, 20, title, "start")], 56
    for place, name in enumerate(names):
        left = BARS_LEFT + 150 * place
        parts.append(f'<rect x="{left}" y="32" width="10" height="10" fill="{colors[name]}"/>')
        parts.append(label(left + 15, 41, name, "start"))
    for job, group in groups.items():
        parts.append(label(BARS_LEFT - 8, top + BAR * len(group) / 2 + 4, job, "end"))
        for name in filter(group.__contains__, names):
            width = round(unit * group[name], 1)
            parts.append(f'<rect x="{BARS_LEFT}" y="{top}" width="{width}" height="{BAR - 1}" fill="{colors[name]}"/>')
            parts.append(label(round(BARS_LEFT + max(width, unit) + 5), top + BAR - 3, f"{group[name]:.2f}", "start"))
            top += BAR
        top += GAP
    ideal = round(BARS_LEFT + unit, 1)
    parts += [f'<path d="M{ideal} 50V{top - 6}" stroke="#333" stroke-dasharray="4 3"/>', label(ideal, top + 8, "ideal")]
    return _svg(parts, top + 18)


def label(left: float, top: float, text: object, anchor: str = "middle", color: str = "#333") -> str:
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{color}">{text}</text>'


def _svg(parts: list[str], height: int) -> str:
    frame = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12"'
    paper = f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', paper, *parts, "</svg>\n"])
