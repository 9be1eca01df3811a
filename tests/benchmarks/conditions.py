"""What conditions cost a route that has none, and one that has many."""

from rounds import best_of, report

from intentrouter import IntentEnvelope, Router, agent

PAYLOAD = {"label": {"name": "label50"}, "repository": {"private": False}, "field50": 1}
CROWDS = {
    "on one path": lambda n: {"label.name": f"label{n}"},
    "on two paths": lambda n: {"label.name": [f"label{n}", "other"], "repository.private": False},
    "on a path each": lambda n: {f"field{n}": 1},
}


def answering(n, intent="event", when=None):
    return agent(intent, name=f"{intent}{n}", when=when)(lambda env: n)


def route_to_50(agents):
    route = Router(agents).route
    return lambda: route(IntentEnvelope.create("event", PAYLOAD)).payload == 50


def main():
    elsewhere = [answering(n, "other", {"label.name": n}) for n in range(100)]
    cases = {
        "plain": route_to_50([answering(50)]),
        "beside": route_to_50([answering(50), *elsewhere]),
    }
    for name, when in CROWDS.items():
        cases[name] = route_to_50([answering(n, when=when(n)) for n in range(100)])
    times = best_of(cases, calls=100, rounds=100)
    plain = times["plain"]
    report("No condition, beside 100 elsewhere / alone", times["beside"], plain, at_most=1.05)
    for name in CROWDS:
        report(f"One of 100 conditions {name} / none", times[name], plain, at_most=5)
