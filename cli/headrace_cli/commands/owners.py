"""`headrace owners`: an owner's rate limit and webhook."""

from dataclasses import asdict
from typing import Annotated

import typer

from headrace_cli.problems import Problem
from headrace_cli.terminal import AsJson, print_json, print_table, say

app = typer.Typer(no_args_is_help=True, help="Set owners' rate limits and webhooks. For the operator.")


@app.command("set")
def set_owner(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The owner.")],
    requests_per_minute: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="The owner's limit on each model.")
    ] = None,
    no_rate_limit: Annotated[bool, typer.Option("--no-rate-limit", help="Remove the limit.")] = False,
    webhook_url: Annotated[str | None, typer.Option(metavar="URL", help="Told when a batch ends.")] = None,
    no_webhook: Annotated[bool, typer.Option("--no-webhook", help="Remove the webhook and its secret.")] = False,
    rotate_secret: Annotated[bool, typer.Option("--rotate-secret", help="Sign with a new secret.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change the settings that are given, and show them all."""
    if no_rate_limit and requests_per_minute:
        raise Problem("give either --requests-per-minute or --no-rate-limit.", 2)
    if no_webhook and (webhook_url is not None or rotate_secret):
        raise Problem("--no-webhook goes with neither --webhook-url nor --rotate-secret.", 2)

    from headrace.owners import settings
    from headrace_cli import operator

    changes: settings.Changes = {}
    if requests_per_minute or no_rate_limit:
        changes["requests_per_minute"] = requests_per_minute
    if webhook_url is not None or no_webhook:
        changes["webhook_url"] = webhook_url
    settings.check_changes(name, changes)
    owner, secret = settings.set_owner(operator.open_stack(), name, changes, rotate_secret=rotate_secret)
    if as_json:
        print_json(asdict(owner) | {"webhook_secret": secret})
    else:
        rows = {
            "Owner": owner.name,
            "Requests a minute": owner.requests_per_minute or "no limit",
            "Webhook": owner.webhook_url,
            "Webhook secret": secret,
        }
        for label, value in rows.items():  # no table, which would fold the secret
            print(f"{label:<19}{value or '-'}")


@app.command("list")
def list_owners(as_json: AsJson = False) -> None:
    """List the owners that have a key or a setting."""
    from headrace.owners.settings import all_owners
    from headrace_cli import operator

    entries = all_owners(operator.open_stack(any_format=True))
    for entry in entries:
        if entry.problem:
            say(f"The settings of {entry.owner.name} are left out. {entry.problem}")
    if as_json:
        print_json([asdict(entry.owner) | {"keys": entry.keys} for entry in entries])
    else:
        print_table(
            ("OWNER", "KEYS", "REQUESTS A MINUTE", "WEBHOOK"),
            [(it.owner.name, it.keys, it.owner.requests_per_minute, it.owner.webhook_url) for it in entries],
        )
