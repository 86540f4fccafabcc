"""All the console's addresses, on Powertools' resolver."""

import re
from collections.abc import Callable
from pathlib import PurePath

from aws_lambda_powertools.event_handler import APIGatewayRestResolver, Response

from headrace.api import resolver as api
from headrace.api.errors import Refusal, logged_refusal, reply_to
from headrace.aws.stack import Stack
from headrace.console import actions, batches, guards, models, new_batch, session, usage
from headrace.console.api import Api
from headrace.console.rendering import MEDIA_TYPES, static_files
from headrace.console.visit import Reply, Visit
from headrace.telemetry import logger

Page = Callable[..., Reply]


def home(visit: Visit) -> Reply:
    return visit.redirect("/batches")


def static_file(visit: Visit, name: str) -> Reply:
    if name not in static_files():
        return no_such_page(visit)
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(200, f"{MEDIA_TYPES[PurePath(name).suffix]}; charset=utf-8", static_files()[name], headers)


def no_such_page(_: Visit) -> Reply:
    raise Refusal(404, "unknown_url", "The console has no page at this address.")


PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", home),
    ("GET", "/static/<name>", static_file),
    ("GET", "/sign-in", home),
    ("POST", "/sign-in", session.sign_in),
    ("POST", "/sign-out", session.sign_out),
    ("GET", "/batches", batches.list_batches),
    ("GET", "/batches/<batch_id>", batches.show_batch),
    ("GET", "/batches/<batch_id>/errors", batches.show_errors),
    ("GET", "/batches/<batch_id>/line", batches.show_line),
    ("GET", "/batches/<batch_id>/download/<which>", batches.download),
    ("GET", "/batches/<batch_id>/<action>", actions.ask),
    ("POST", "/batches/<batch_id>/<action>", actions.act),
    ("GET", "/new", new_batch.show_form),
    ("POST", "/new/<step>", new_batch.take_step),
    ("GET", "/models", models.list_models),
    ("POST", "/models/<action>", models.act),
    ("GET", "/usage", usage.show_usage),
    ("GET", "/usage/csv", usage.download),
]


def resolver_for(stack: Stack) -> APIGatewayRestResolver:
    app = APIGatewayRestResolver(strip_prefixes=[re.compile("^.*?/console")], debug=False)
    api_resolver = api.resolver_for(stack)

    def serve(page: Page) -> Callable[..., Reply]:
        def answer(*_: Exception, **path: str) -> Reply:
            event = app.current_event  # calling the API replaces it
            logger.append_keys(page=page.__name__)
            reply = _answer(page, Visit(stack, event, Api(api_resolver, session.key_in(event))), path)
            reply.headers = guards.HEADERS | reply.headers
            return reply

        return answer

    for method, path, page in PAGES:
        app.route(path, method)(serve(page))
    app.not_found(serve(no_such_page))
    return app


def _answer(page: Page, visit: Visit, path: dict[str, str]) -> Reply:
    try:
        if visit.event.http_method != "GET":
            guards.refuse_cross_site(visit.event)
        return page(visit, **path)
    except Exception as error:  # noqa: BLE001 - the one place where an exception becomes a page
        if visit.event.headers.get("accept") == "application/json":  # the page that uploads
            return reply_to(error)
        refusal = logged_refusal(error)
        if refusal.status == 401:
            return session.ask_for_key(visit, str(refusal) if visit.api.key else None)
        return visit.anyones_page("error", refusal.status, {"refusal": refusal, "signed_in": bool(visit.api.key)})
