"""`headrace proxy`: large files for unmodified OpenAI clients."""

import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from headrace_cli.problems import Problem
from headrace_cli.terminal import AsJson, print_json


def proxy(
    port: Annotated[int | None, typer.Option(min=1, max=65_535, metavar="N", help="By default a free one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Let OpenAI clients upload and download files of any size.

    Listens on loopback until Ctrl-C. Clients use its address as their base URL, each with its own key.
    """
    from headrace_cli.proxy.server import Proxy
    from headrace_client.connection import checked_base_url, open_http

    upstream = checked_base_url()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="headrace-", ignore_cleanup_errors=True) as spool,
        open_http() as http,
    ):
        try:
            server = Proxy(http, upstream, port or 0, Path(spool))
        except OSError as error:
            raise Problem(f"cannot listen on port {port}: {error.strerror}. Give another --port.") from error
        with server:
            if as_json:
                print_json({"base_url": server.base_url})
            else:
                print(f"Forwarding to {upstream} until Ctrl-C. For an OpenAI client:\n")
                print(f"  export OPENAI_BASE_URL={server.base_url} OPENAI_API_KEY=$HEADRACE_API_KEY\n", flush=True)
            server.serve_forever()
