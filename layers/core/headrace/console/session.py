"""Signing in and out. The session is the key itself, in a cookie that scripts cannot read."""

import re
from dataclasses import replace
from urllib.parse import urlencode

from aws_lambda_powertools.shared.cookies import Cookie, SameSite
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEvent

from headrace.api.errors import Refusal
from headrace.console.visit import Reply, Visit

COOKIE = "headrace_key"


def key_in(event: APIGatewayProxyEvent) -> str:
    return event.resolved_cookies_field.get(COOKIE, "")


def ask_for_key(visit: Visit, problem: str | None = None) -> Reply:
    """Shown in the place of any page, and leads back to it."""
    here = f"{visit.path}?{urlencode(visit.query)}".removesuffix("?") if visit.event.http_method == "GET" else ""
    return visit.anyones_page("sign_in", 401, {"problem": problem, "next": visit.form.get("next", here)})


def sign_in(visit: Visit) -> Reply:
    if not (key := visit.form.get("key")):
        return ask_for_key(visit, "Paste a key first.")
    try:
        replace(visit.api, key=key).get("/key")
    except Refusal as refusal:
        if refusal.status != 401:
            raise
        return ask_for_key(visit, str(refusal))
    wanted = visit.form.get("next", "")
    is_a_page = re.fullmatch(r"(/[\w-]+)+(\?[\w%&=+.~-]*)?", wanted, re.ASCII) and not wanted.startswith("/sign-")
    return _with_cookie(visit, visit.redirect(wanted if is_a_page else "/batches"), key)


def sign_out(visit: Visit) -> Reply:
    return _with_cookie(visit, visit.redirect("/batches"), "")


def _with_cookie(visit: Visit, reply: Reply, key: str) -> Reply:
    # With no Path, a cookie set from …/console/sign-in goes to …/console and what is under it, whatever the stage.
    # Safari drops a Secure cookie that comes over plain HTTP, even on loopback.
    secure = not visit.event.headers.get("origin", "").startswith("http://")
    cookie = Cookie(COOKIE, key, secure=secure, http_only=True, max_age=None if key else 0, same_site=SameSite.LAX_MODE)
    reply.cookies.append(cookie)
    return reply
