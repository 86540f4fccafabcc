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
    visit.api.post(f"/models/{quote(visit.form.get('model', ''), safe='')}/{action}")
    return visit.redirect("/models")
