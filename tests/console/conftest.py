import httpx2
import pytest

from headrace.console.resolver import resolver_for
from headrace.owners.keys import issue_key
from tests.api.gateway import HOST, Gateway
from tests.support.model_server import ModelServer
from tests.support.moto_stack import Clock, moto_stack
from tests.support.rig import Rig


@pytest.fixture
def rig():
    with ModelServer() as server, moto_stack(clock := Clock()) as stack:
        yield Rig(stack, clock, server)


@pytest.fixture
def stranger(rig):
    """Makes a browser that has not signed in."""
    gateway, headers = Gateway(rig.stack, resolver_for), {"Sec-Fetch-Site": "same-origin"}
    return lambda: httpx2.Client(
        base_url=f"https://{HOST}/v1/console", headers=headers, transport=gateway, follow_redirects=True
    )


@pytest.fixture
def browser_of(rig, stranger):
    """Signs in as an owner, or with None as an operator."""

    def sign_in(owner):
        browser = stranger()
        browser.post("/sign-in", data={"key": issue_key(rig.stack, owner)[1]}).raise_for_status()
        return browser

    return sign_in


@pytest.fixture
def browser(browser_of):
    return browser_of("default")
