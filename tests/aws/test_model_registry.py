import pytest

from headrace.domain.models import Model
from headrace.domain.registrations import LaterSettings, Registration

URLS = ["http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"]
MODEL = Model(name="chat", url=URLS, max_concurrency="auto", shared=True)


def test_the_first_release_sees_only_settings_that_it_can_read(stack):
    stack.models.put(MODEL, 5)
    assert stack.registry.need(Registration.at("chat")).definition == {"name": "chat", "url": URLS[0]}
    assert stack.models.usable("chat") == MODEL


def test_the_first_release_sees_no_longer_a_timeout_than_it_allows(stack):
    stack.models.put(Model(name="chat", url=URLS[0], request_timeout_seconds=1440), 5)
    assert stack.registry.need(Registration.at("chat")).definition["request_timeout_seconds"] == 720
    assert stack.models.usable("chat").timeout == 1440


def test_the_first_release_sees_a_managed_model_as_one_instance_of_its_first_type(stack):
    later = {"instance_type": ["ml.g6e.xlarge", "ml.g5.xlarge"], "max_instances": 4, "tool_parser": "hermes"}
    stack.models.put(model := Model(name="chat", deploy={"source": "org/model"} | later), 5)
    deploy = {"source": "org/model", "instance_type": "ml.g6e.xlarge"}
    assert stack.registry.need(Registration.at("chat")).definition == {"name": "chat", "deploy": deploy}
    assert stack.models.usable("chat") == model


@pytest.mark.parametrize(
    ("rewritten", "changes"),
    [({}, {}), ({"max_concurrency": 8}, {"max_concurrency": 8}), ({"url": URLS[1]}, {"url": URLS[1]})],
)
def test_what_the_first_release_changes_holds_and_it_erases_nothing_else(stack, rewritten, changes):
    stack.models.put(MODEL, 5)
    stack.registry.change(Registration.at("chat"), lambda it: it.redefine(it.definition | rewritten))
    assert stack.models.usable("chat") == MODEL.model_copy(update=changes)


def test_a_model_that_the_first_release_removes_and_adds_again_starts_clean(stack):
    stack.models.put(MODEL, 5)
    stack.registry.delete(Registration.at("chat"))
    assert stack.models.entries() == []
    stack.registry.create(Registration("chat", {"name": "chat", "url": URLS[0]}, 6))
    assert stack.models.usable("chat") == Model(name="chat", url=URLS[0])


def test_a_later_releases_setting_is_named_left_unused_and_kept(stack):
    stack.models.put(MODEL, 5)
    stack.registry.change(LaterSettings.at("chat"), lambda it: it.settings.update(later=1))
    stack.models.put(plain := Model(name="chat", url=URLS[0]), 6)
    (entry,) = stack.models.entries()
    assert (entry.model, entry.unknown_settings, entry.created_at) == (plain, ["later"], 5)


def test_an_unreadable_entry_harms_only_itself_and_can_be_applied_again(stack):
    stack.models.put(MODEL, 5)
    stack.registry.create(Registration("odd", {"name": "odd", "url": 7}, 5))
    damaged = {"pk": {"S": "model"}, "sk": {"S": "torn"}, "format": {"N": "1"}, "data": {"S": "{"}}
    stack.client("dynamodb").put_item(TableName=stack.settings.registry_table, Item=damaged)
    chat, odd, torn = stack.models.entries()
    assert (chat.problem, stack.models.usable("odd"), stack.models.usable("torn")) == (None, None, None)
    assert "url" in odd.problem
    assert "damaged" in torn.problem
    stack.models.put(MODEL.model_copy(update={"name": "torn"}), 6)
    assert stack.models.usable("torn").urls == URLS
