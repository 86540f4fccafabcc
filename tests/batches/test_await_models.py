from headrace.batches.await_models import await_models
from tests.support.lines import chat, jsonl

LINES = chat("chat", ["one"])


def validated(rig):
    batch_id = rig.upload(jsonl(LINES))
    rig.split(batch_id)
    return batch_id


def test_a_batch_waits_for_a_model_that_is_starting_and_says_so(rig):
    batch_id = validated(rig)
    rig.server.stop()
    assert rig.take(await_models, batch_id).again
    assert 'model "chat" to pass a check' in rig.view(batch_id).progress.waiting_for
    rig.server.start()
    assert len(rig.audit(rig.run(batch_id).id, LINES)[0]) == 1


def test_a_model_with_nothing_behind_it_fails_the_batch_after_its_grace(rig):
    batch_id = validated(rig)
    rig.server.stop()
    rig.clock.advance(301)
    assert not rig.take(await_models, batch_id).again
    (fault,) = rig.batch(batch_id).errors
    assert (fault.code, fault.line) == ("model_unavailable", 1)
    assert "The connection" in fault.message


def test_a_server_that_answers_to_any_name_is_not_taken_for_the_model(rig):
    rig.server.answers_any_name = True
    rig.register(served_name="something-else", startup_grace_seconds=0)
    batch_id = validated(rig)
    rig.take(await_models, batch_id)
    assert "Set served_name" in rig.batch(batch_id).errors[0].message
    assert rig.server.calls_for("one") == []


def test_an_earlier_batchs_success_does_not_vouch_for_a_model_that_has_died_since(rig):
    rig.run(rig.upload(jsonl(LINES)))
    rig.server.stop()
    assert rig.take(await_models, validated(rig)).again


def test_a_model_that_is_removed_during_validation_fails_the_batch(rig):
    batch_id = validated(rig)
    rig.unregister("chat")
    rig.take(await_models, batch_id)
    assert rig.batch(batch_id).errors[0].code == "model_not_found"


def test_the_key_comes_from_secrets_manager(rig, monkeypatch):
    rig.server.api_key = "open sesame"
    monkeypatch.setenv("MODEL_KEY", "open sesame")
    rig.register(api_key_env="MODEL_KEY")
    monkeypatch.delenv("MODEL_KEY")
    assert len(rig.audit(rig.run(rig.upload(jsonl(LINES))).id, LINES)[0]) == 1
