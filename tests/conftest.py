import gc
import os
import signal
import socket
from collections.abc import Iterator

import pytest
from xdist.scheduler import LoadFileScheduling

from tests.support.moto_stack import moto_stack

SHARE_A_STACK = {f"tests/e2e/test_{name}.py" for name in ("cli", "console", "front", "pipeline", "real_model")}


class ByStack(LoadFileScheduling):
    """Each file goes to one process, and those that share a stack to the same one. Stacks are costly to start."""

    def _split_scope(self, nodeid: str) -> str:
        file = super()._split_scope(nodeid)
        return "shared" if file in SHARE_A_STACK else file


def pytest_xdist_make_scheduler(config: pytest.Config, log) -> ByStack:
    return ByStack(config, log)


def pytest_configure() -> None:
    """A shell's `&` ignores SIGINT. Commands would inherit that and miss a test's Ctrl-C, but not a handler."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


def pytest_make_parametrize_id(val: object, argname: str) -> str | None:
    """Gzip and zip files hold the time. Named by such bytes, a test would have another name in each process."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """The end-to-end tests mostly wait. At the end of a run, they would leave the cores idle."""
    items.sort(key=lambda item: "e2e" not in item.path.parts)


def pytest_collection_finish() -> None:
    """The collector would otherwise keep walking all that was imported, and AWS's service descriptions."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def nowhere() -> Iterator[str]:
    """A loopback address that refuses connections: its port is held, so nothing else can listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch: pytest.MonkeyPatch, nowhere: str) -> None:
    """No test can reach an account. One that uses moto's `mock_aws` must unset AWS_ENDPOINT_URL."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": nowhere,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def stack():
    with moto_stack() as stack:
        yield stack
