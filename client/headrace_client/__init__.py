"""Headrace from Python. The names here are the public API; the modules behind them are not."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.domain.reports import BatchDeleted as BatchDeleted
    from headrace.domain.reports import ModelStatus as ModelStatus
    from headrace.domain.reports import UsageRow as UsageRow
    from headrace_client.client import Headrace as Headrace
    from headrace_client.connection import Refused as Refused
    from headrace_client.errors import HeadraceError as HeadraceError
    from headrace_client.errors import Unavailable as Unavailable
    from headrace_client.errors import UsageError as UsageError
    from headrace_client.models import Model as Model
    from headrace_client.replies import Batch as Batch
    from headrace_client.results import Result as Result
    from headrace_client.summaries import Estimate as Estimate
    from headrace_client.summaries import Summary as Summary
    from headrace_client.summaries import Trial as Trial

# Each is imported at its first use, so that `headrace --help` does not wait for httpx and pydantic.
_MODULES = {
    "Batch": "replies",
    "BatchDeleted": "batches",
    "Estimate": "summaries",
    "Headrace": "client",
    "HeadraceError": "errors",
    "Model": "models",
    "ModelStatus": "client",
    "Refused": "connection",
    "Result": "results",
    "Summary": "summaries",
    "Trial": "summaries",
    "Unavailable": "errors",
    "UsageError": "errors",
    "UsageRow": "client",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
