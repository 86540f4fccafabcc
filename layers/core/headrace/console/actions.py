"""The buttons of a batch. Those that destroy or spend something ask first, on a page of their own."""

import re
import secrets

from headrace.api.errors import Refusal
from headrace.console.visit import Reply, Visit
from headrace.domain.bodies import LIMIT_OF, LIMITS

_NO_SUCH_ACTION = "A batch has no such page or button."


def ask(visit: Visit, batch_id: str, action: str) -> Reply:
    if action not in ("cancel", "delete", "retry"):
        raise Refusal(404, "unknown_url", _NO_SUCH_ACTION)
    batch = visit.api.get(f"/batches/{batch_id}")
    once = secrets.token_hex(16)  # with this key, a second click on the button starts no second batch
    return visit.page(f"ask_{action}", batch=batch, once=once, limit_field=LIMIT_OF.get(batch["endpoint"]))


def act(visit: Visit, batch_id: str, action: str) -> Reply:
    path, form = f"/batches/{batch_id}", visit.form
    match action:
        case "pause" | "resume" | "cancel":
            visit.api.post(f"{path}/{action}")
        case "priority":
            visit.api.post(path, priority=_as_number(form.get("priority", "")))
        case "retry":
            retry = visit.api.post(
                f"{path}/retry",
                truncated="truncated" in form,
                overrides={name: _as_number(form[name]) for name in LIMITS if form.get(name)},
                completion_window=form.get("completion_window") or None,
                idempotency_key=form.get("once"),
            )
            path = f"/batches/{retry['id']}"
        case "delete":
            return visit.page("deleted", deleted=visit.api.delete(path))
        case _:
            raise Refusal(404, "unknown_url", _NO_SUCH_ACTION)
    return visit.redirect(path)


def _as_number(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise Refusal.invalid(None, "That is not a whole number. Go back and give one, such as 10.")
    return int(text)
