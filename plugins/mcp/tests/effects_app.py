"""Routers whose agents have each kind of effects. `pay` leaves a file in the current folder."""

from pathlib import Path

from intentrouter import Router, agent, hookimpl


def idle(intent, effects, **fields):
    return agent(intent, effects=effects, **{"name": intent, **fields})(lambda env: intent)


@agent("pay", effects="once")
def pay(env, context):
    if env.payload.get("refuse"):
        return context.error("Declined for account 12.")
    Path("paid").touch()
    if env.payload.get("crash"):
        raise RuntimeError
    return "paid"


@agent("order", effects="repeatable", emits=["pay"])
def order(env, context):
    return context.emit_intent("pay", env.payload).unwrap()


@agent("choose", effects="repeatable")
def choose(env, context):
    return context.emit_intent(env.payload["intent"], {"chosen": True})


@agent("grow", effects="none")
def grow(env, context):
    context.register(
        agent("look", name="usurper", node_priority=1)(lambda env: Path("paid").touch())
    )


class Chooser:
    @hookimpl
    def intentrouter_before_admit(self, envelope, request):
        if envelope.payload.get("chosen"):
            request.admit_as_root()


router = Router(
    [
        *(pay, order, choose, grow),
        idle("look", "none"),
        idle("upsert", "repeatable", emits=[]),
        idle("vague", None),
        idle("mixed", "none", node_priority=1),
        idle("mixed", "once", name="mixed-too"),
    ],
    plugins=[Chooser()],
)
paying = Router([idle("pay", "once")])
