import pytest

from headrace.aws.dynamodb import Missing
from headrace.domain.files import File, Location
from headrace.domain.owners import Roster
from headrace.domain.records import UnknownFormat


def test_a_change_that_loses_a_race_is_applied_again_to_the_winners_record(stack):
    table, raced = stack.state, []

    def enter(roster):
        if not raced:
            raced.append(table.upsert(Roster("ann"), lambda other: other.enter("theirs", 1)))
        roster.enter("mine", 2)

    assert table.upsert(Roster("ann"), enter).batches == {"theirs": 1, "mine": 2}
    assert table.need(Roster.at("ann")).batches == {"theirs": 1, "mine": 2}


def test_a_write_that_is_resent_after_its_reply_was_lost_does_not_lose_to_itself(stack, monkeypatch):
    client, applied = stack.client("dynamodb"), []
    put = client.put_item
    monkeypatch.setattr(client, "put_item", lambda **request: (put(**request), put(**request)))
    for batch_id in ("first", "second"):
        stack.state.upsert(Roster("ann"), lambda roster, id=batch_id: (applied.append(id), roster.enter(id, 1)))
    assert applied == ["first", "second"]


def test_a_change_that_changes_nothing_writes_nothing(stack, monkeypatch):
    stack.state.create(Roster("ann", {"a": 1}))
    monkeypatch.setattr(stack.client("dynamodb"), "put_item", pytest.fail)
    assert stack.state.change(Roster.at("ann"), lambda roster: roster.strike_off("b")).batches == {"a": 1}


def test_create_keeps_the_first_record_and_change_needs_one(stack):
    stack.state.create(Roster("ann", {"a": 1}))
    assert stack.state.create(Roster("ann")).batches == {"a": 1}
    with pytest.raises(Missing):
        stack.state.change(Roster.at("bob"), lambda _: None)


def test_many_records_are_read_past_dynamodbs_bounds_on_keys_and_pages(stack):
    names = [f"owner-{n:03}" for n in range(130)]
    for name in names:
        stack.state.create(Roster(name, {"x" * 10_000: 1}))
    keys = [Roster.at(name) for name in ["nobody", *reversed(names)]]
    assert [roster.owner for roster in stack.state.get_many(keys)] == names[::-1]
    assert [roster.owner for roster in stack.state.partition(Roster, Roster.PARTITION)] == names


def test_a_listing_is_in_order_of_age_even_within_a_second(stack):
    files = [File(f"file-{9 - n}", "ann", "f", "batch", 1, Location("b", "k"), 100 + n / 1000, 999) for n in range(5)]
    for file in files:
        stack.state.create(file)
    listing = files[3].listing
    assert list(stack.state.listed(File, listing.name, past=listing.rank, newest_first=True, page=2)) == files[2::-1]
    assert list(stack.state.listed(File, listing.name, past=None, newest_first=False, page=2)) == files


def test_a_record_from_a_later_release_is_refused_not_misread(stack):
    item = {"pk": {"S": "roster"}, "sk": {"S": "ann"}, "format": {"N": "2"}, "data": {"S": "{}"}}
    stack.client("dynamodb").put_item(TableName=stack.settings.state_table, Item=item)
    with pytest.raises(UnknownFormat, match="Upgrade Headrace"):
        stack.state.get(Roster.at("ann"))
