"""A plugin that fails in the hook and for the intent that it is told."""

from intentrouter import ErrorInfo, hookimpl


class Saboteur:
    def __init__(self, fault=None):
        self.fault, self.moves = fault, []

    def strike(self, where, envelope):
        if self.fault == (where, envelope.intent):
            raise RuntimeError

    @hookimpl
    def intentrouter_admit(self, envelope):
        self.strike("admit", envelope)
        return (
            ErrorInfo("UNAUTHORIZED", "no") if self.fault == ("refuse", envelope.intent) else None
        )

    @hookimpl(wrapper=True)
    def intentrouter_route(self, envelope):
        self.strike("before route", envelope)
        response = yield
        self.strike("after route", envelope)
        return response

    @hookimpl(wrapper=True)
    def intentrouter_handle(self, envelope):
        self.strike("before handle", envelope)
        response = yield
        self.strike("after handle", envelope)
        return response

    @hookimpl
    def intentrouter_routed(self, envelope):
        self.strike("routed", envelope)

    @hookimpl
    def intentrouter_state_changed(self, old, new):
        self.moves.append((old, new))
        raise RuntimeError


FAULTS = [
    "admit",
    "refuse",
    "before route",
    "after route",
    "before handle",
    "after handle",
    "routed",
]
