"""Finishing the undos that are on record, without the code of the agents that gave them."""

from intentrouter import IntentEnvelope, RoutingOptions
from intentrouter.plugin_kit import Request

from .._errors import StoreError, log
from .roots import Resumption, Roots, Services, Undoing
from .run import Run
from .waits import AGENT, UNDO


def finish_undos(run: Run, request: Request, roots: Roots) -> None:
    """Before anything else in a resumed run. The stand-in fails with those steps in its answer."""
    if not run.history.undos_due():
        return
    ids = request.envelope.metadata
    envelope = IntentEnvelope.create(
        UNDO,
        context=request.envelope.context,
        routing=RoutingOptions(strategy="direct", target_agent=AGENT),
        correlation_id=ids.correlation_id,
        headers=ids.headers,
    )
    roots.route_apart(envelope, Undoing(run), request.services)


def undo_what_is_left(run: Run, roots: Roots, services: Services) -> None:
    """After a run's end, if it was cancelled or an answer came late. There may be no watcher."""
    if run.ending is None:  # without the lock, which would let a later answer overtake this one
        return
    with run.lock:
        if not run.hand_on_its_undos():
            return
    try:
        stored = run.lease.store.get(run.lease.request.id)
        if stored is not None and stored.undo_only:
            roots.resume_apart(stored, Resumption(stored.id, only_if_due=True), services)
    except StoreError as error:
        log.error("A request's undos are left for recover(). %s", error)
