"""A pool of connections, which all of a function's back ends share."""

import socket

import aiohttp

CONNECT_SECONDS = 5
# uvicorn closes an idle connection after 5 s; a call that met that close would look like a crash.
IDLE_SECONDS = 2
# NAT drops a connection that is silent for 350 s, as one is during a long generation. macOS says TCP_KEEPALIVE.
KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


def open_session() -> aiohttp.ClientSession:
    """Call it inside the event loop that will use it, and close it there."""
    return aiohttp.ClientSession(
        # The lane's window bounds the calls in flight, so the pool need not.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, socket_factory=_kept_alive),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, ceil_threshold=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        read_bufsize=32 << 10,  # a whole lane of large replies may be waiting for their turn
        headers={"User-Agent": "headrace"},
    )


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEP_ALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
