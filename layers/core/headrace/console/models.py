"""The models, and what each is doing."""

from urllib.parse import quote

from headrace.api.errors import Refusal
from headrace.console.charts import Scale
from headrace.console.visit import Reply, Visit
from headrace.domain.deployments import DOING


def list_models(visit: Visit) -> Reply:
    return visit.page("models", models=visit.api.get("/status")["models"], scale_for=Scale.up_to, doing=DOING)


def act(visit: Visit, action: str) -> Reply:
    if action not in ("pause", "resume"):
        raise Refusal(404, "unknown_url", "A model has no such button.")
    name = visit.form.get("model", "")
    visit.api.post(f"/models/{quote(name, safe='')}/{action}")
    return visit.redirect(f"/models#model-{quote(name)}")
