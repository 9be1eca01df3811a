"""A step that could not be undone is left for a person, who must be able to find it."""

import pytest
from durable_kit import CutOff, Gate, Script, code, on_every_store, on_sqlite

from intentrouter_durable import ask


def order(then):
    def run(context):
        context.call("hold", undo="release")
        return then(context)

    return Script("order", run, effects="repeatable")


def declines(context):
    return context.error("Declined.", code="DECLINED")


@on_every_store
def test_a_refused_undo_is_listed_as_unfinished_and_cancel_sends_it_again(start):
    release = Script("release", "REFUSED", None)
    app = start(order(declines), Script("hold", "seat"), release)
    assert code(app.send()) == "DECLINED"
    [request] = app.durable.requests(unfinished=True)

    for _ in range(2):
        app.durable.cancel(request.request_id)

    assert (release.payloads, len(set(release.keys))) == (["seat", "seat"], 1)
    assert app.durable.requests(unfinished=True) == []


@on_sqlite
@pytest.mark.parametrize("outcome", [CutOff, ConnectionError])
def test_cancel_tells_of_a_step_that_gave_no_answer_to_undo_it_with(start, caplog, outcome):
    app = start(order(declines), Script("hold", outcome), Script("release", None))
    app.send_and_be_cut_off() if outcome is CutOff else app.send()
    [request] = app.durable.requests()

    app.durable.cancel(request.request_id)

    assert "could not be undone" in caplog.text
    assert [each.status for each in app.durable.requests(unfinished=True)] == ["cancelled"]


@on_sqlite
def test_a_step_that_only_waited_leaves_nothing_to_settle(start):
    hold = Script("hold", lambda context: ask(context, "Which seat?", str), effects="repeatable")
    app = start(order(declines), hold, Script("release", None))

    app.durable.cancel(app.send().error.details["request_id"])

    assert app.durable.requests(unfinished=True) == []


@on_sqlite
@pytest.mark.parametrize(("undo", "stands"), [("release", False), (None, True)])
def test_work_that_a_running_request_will_undo_does_not_stand_once_it_is_cancelled(
    start, meanwhile, undo, stands
):
    def steps(context):
        return [context.call("hold", undo=undo), gate(context)]

    gate, release = Gate(), Script("release", None)
    app = start(Script("order", steps, effects="repeatable"), Script("hold", "seat"), release)
    running = meanwhile(app.send)
    gate.wait()
    [request] = app.durable.requests()
    assert app.durable.get(request.request_id).work_stands

    app.durable.cancel(request.request_id)

    assert app.durable.get(request.request_id).work_stands is stands
    gate.open()
    running.result()
    assert app.durable.get(request.request_id).work_stands is stands
    assert release.calls == (not stands)
