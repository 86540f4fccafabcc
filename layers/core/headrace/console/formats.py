"""Numbers and times, as people read them."""

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any


def number(value: float) -> str:
    """In full: 1,234,567, or 2.5 where the fraction matters."""
    return f"{value:,.0f}" if value >= 100 else format(Decimal(f"{value:.3g}"), "f")


def compact(value: float) -> str:
    """1.23M"""
    for size, letter in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{letter}"
    return number(value)


def dollars(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if 0 < value < 0.0001:
        return "< $0.0001"
    return f"${value:.4f}" if 0 < value < 0.1 else f"${value:,.2f}"


def percent(part: float, whole: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * part / whole) if whole else 0}%"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (seconds, "s")]
    first = next((index for index, (count, _) in enumerate(parts) if count), 3)
    return " ".join(f"{count}\N{NO-BREAK SPACE}{unit}" for count, unit in parts[first : first + 2] if count) or "0 s"


def ago(seconds: float) -> str:
    return "just now" if seconds < 60 else f"{duration(seconds).partition(' ')[0]} ago"


def iso_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (number, compact, dollars, percent, duration, ago, iso_time)
}
