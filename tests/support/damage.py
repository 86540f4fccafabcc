"""Records that this release cannot read."""


def damage(stack, table, key):
    item = {"pk": {"S": key.pk}, "sk": {"S": key.sk}, "format": {"N": "99"}, "version": {"S": "v"}, "data": {"S": "{}"}}
    stack.client("dynamodb").put_item(TableName=getattr(stack.settings, f"{table}_table"), Item=item)
