"""`headrace keys`: owners' API keys."""

from typing import Annotated

import typer

from headrace_cli.terminal import AsJson, local_time, print_json, print_table, say

app = typer.Typer(no_args_is_help=True, help="Issue and revoke API keys. For the operator.")


@app.command()
def create(
    owner: Annotated[str, typer.Option(metavar="NAME", help="Whose files and batches the key reaches.")],
    as_json: AsJson = False,
) -> None:
    """Issue a key. Only its hash is stored, so it is shown once."""
    from headrace.domain.owners import check_owner_name
    from headrace.owners.keys import issue_key
    from headrace_cli import operator

    check_owner_name(owner)
    record, key = issue_key(operator.open_stack(), owner)
    if as_json:
        print_json({"id": record.id, "key": key, "owner": owner})
    else:
        say(f"Key {record.id}, for {owner}. Save it now: it cannot be shown again.")
        print(key)


@app.command("list")
def list_keys(
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the keys, without their secrets."""
    from headrace.owners.keys import all_keys
    from headrace_cli import operator

    found = all_keys(operator.open_stack(any_format=True))
    keys = [key for key in found.readable if owner in (None, key.owner)]
    for key_id, why in found.unreadable.items():
        say(f'Key {key_id} is left out, and "headrace keys revoke" can remove it. {why}')
    if as_json:
        print_json([{"id": key.id, "owner": key.owner, "created_at": key.created_at} for key in keys])
    elif keys:
        print_table(("ID", "OWNER", "CREATED"), [(key.id, key.owner, local_time(key.created_at)) for key in keys])
    else:
        print('No keys. Issue one with "headrace keys create --owner NAME".')


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or the key itself.")],
    as_json: AsJson = False,
) -> None:
    """Stop a key at once. Its owner's batches carry on."""
    from headrace.owners.keys import revoke_key
    from headrace_cli import operator

    key_id, key = revoke_key(operator.open_stack(any_format=True), key_id)
    if as_json:
        print_json({"id": key_id, "owner": key and key.owner, "revoked": True})
    else:
        print(f"Revoked key {key_id} of {key.owner}." if key else f"Revoked key {key_id}.")
