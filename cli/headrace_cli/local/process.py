"""The emulator as a child process, and the way to reach it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import boto3
import botocore.session
from botocore.config import Config

from headrace_cli.local import REGISTRY
from headrace_cli.problems import Problem
from headrace_cli.terminal import local_time, say

HOST = "127.0.0.1"
REGION = "us-east-1"
DUMMY_KEY = "test"

# The emulator hands its environment on to the functions, and takes settings from it. So it gets only names that
# begin like these. Not PYTHONDONTWRITEBYTECODE: with no cached bytecode, a cold start takes several seconds.
_INHERITED = (
    "AWS_ENDPOINT_URL_SAGEMAKER",
    "HOME",
    "LANG",
    "LC_",
    "LD_LIBRARY_PATH",
    "PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "SSL_CERT_",
)


class Emulator:
    def __init__(self, process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
        self._process = process
        self.port = port
        self.log = log
        self.url = f"http://{HOST}:{port}"
        self.session = boto3.Session(DUMMY_KEY, DUMMY_KEY, region_name=REGION, botocore_session=_Session(self.url))

    def release_functions(self) -> None:
        """Let functions run. Until now they were held, so that none ran on a half-updated stack."""
        assert self._process.stdin is not None
        self._process.stdin.write(b"\n")

    def check(self) -> None:
        if self._process.poll() is not None:
            raise Problem(f"the emulator stopped with status {self._process.returncode}. See {self.log}.")


@contextmanager
def run_emulator(state: Path, listener: socket.socket, lock: IO[str]) -> Iterator[Emulator]:
    """The child takes over `listener`, and holds `lock` until it has saved its state."""
    port, log, scratch = listener.getsockname()[1], state / "logs" / "emulator.log", state / "emulator" / "tmp"
    for folder in (log.parent, scratch):
        folder.mkdir(parents=True, exist_ok=True)
    _tell_of_a_crash(state / "emulator" / "services")
    with listener, log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "headrace_cli.local.emulator", str(listener.fileno()), log.parent],
            env=_environment(state / "emulator", port),
            stdin=subprocess.PIPE,  # it stops when this closes, as it does even if we are killed
            stdout=output,
            stderr=output,
            bufsize=0,
            pass_fds=(listener.fileno(), lock.fileno()),
            start_new_session=True,  # Ctrl-C must not reach it, and its functions get a process group
        )
    try:
        yield Emulator(process, port, log)
    finally:
        process.communicate()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # the functions of an emulator that crashed
        shutil.rmtree(scratch, ignore_errors=True)


def _tell_of_a_crash(saved: Path) -> None:
    if (saved / f"{REGISTRY}.json").exists() and (tables := saved / "dynamodb.json").exists():
        say(
            "warning: the local stack crashed or was killed when it last ran. Its models, owners and keys are as "
            f"you left them. Batches, files and usage are as they were at {local_time(tables.stat().st_mtime)}, "
            "though later result files are still in the output bucket."
        )


def listen(port: int) -> socket.socket:
    listener = socket.create_server((HOST, port), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _environment(folder: Path, port: int) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)} | {
        "AWS_ACCESS_KEY_ID": DUMMY_KEY,
        "AWS_SECRET_ACCESS_KEY": DUMMY_KEY,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AUTH": "true",  # enforce IAM
        "BIND_HOST": HOST,
        "MINISTACK_HOST": HOST,
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",  # these two would listen on ports of their own
        "SFTP_ENABLED": "0",
        "DOCKER_HOST": f"unix://{folder / 'no-docker'}",  # or it removes other MiniStacks' containers
        "PERSIST_STATE": "1",
        "STATE_DIR": str(folder / "services"),
        "S3_PERSIST": "1",
        "S3_DATA_DIR": str(folder / "s3"),
        "TMPDIR": str(folder / "tmp"),
        "LOG_LEVEL": "WARNING",
    }


class _Session(botocore.session.Session):
    """Reaches the emulator, whatever profile, endpoint or proxy the user has set."""

    def __init__(self, url: str) -> None:
        nothing = (None, None, os.devnull, None)
        super().__init__({"profile": (None, None, None, None), "config_file": nothing, "credentials_file": nothing})
        self.set_config_variable("defaults_mode", "legacy")  # "auto" would ask the metadata service
        self.set_default_client_config(Config(proxies={}))
        self._url = url

    def create_client(self, *arguments: Any, **options: Any) -> Any:
        options["endpoint_url"] = self._url
        return super().create_client(*arguments, **options)
