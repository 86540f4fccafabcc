"""An HTTP client whose replies a test scripts."""

import httpx

API, S3 = "http://api.test/v1", "http://s3.test"


def scripted(*replies):
    """An HTTP client that gets these replies in turn, and the list of what it sent."""
    left, sent = list(replies), []

    def handle(request):
        sent.append(request)
        if isinstance(reply := left.pop(0), Exception):
            raise reply
        return reply

    return httpx.Client(transport=httpx.MockTransport(handle)), sent


def ok(**fields):
    return httpx.Response(200, json=fields)


def redirect():
    return httpx.Response(302, headers={"Location": f"{S3}/file"})


def broken_after(content):
    def chunks():
        yield content
        raise httpx.ReadError("reset")

    return httpx.Response(200, content=chunks())
