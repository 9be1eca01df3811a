"""The mixed load. Each client knows the right answer, and sends again only if a host has gone."""

import itertools
import random
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPException

from intentrouter import wire

PATIENCE = 90  # seconds, after which a request counts as lost
NOT_YET = ("REQUEST_IN_PROGRESS", "AGENT_BUSY")
STOPPING = ("REQUEST_INTERRUPTED", "CANCELLED")
TEXTS = {"my package has not arrived": "on its way", "what time do you open": "nine to five"}


class Clients:
    def __init__(self):
        self.serving = []
        self.numbers = itertools.count()
        self.done, self.seen, self.faults = Counter(), Counter(), []
        self.owed = {}  # by order: the amount that the bank must have paid in the end, or None
        self.trips = {}  # by number: whether it must be booked in the end

    def run(self, stopped, pause):
        kinds = [self.refund, self.reviewed_refund, self.chat, self.chat, self.impatient_chat]
        kinds += [self.free_text, self.webhook, self.tool, self.child, self.trip, self.gift]
        while not stopped.wait(random.uniform(0, 2 * pause)):
            kind, number = random.choice(kinds), next(self.numbers)
            try:
                kind(number)
            except Exception as error:
                self.faults.append(f"{kind.__name__} {number}: {error!r}"[:600])
            else:
                self.done[kind.__name__] += 1

    def ask(self, call):
        """The response that `call` gets from a host that lives to give it."""
        limit = time.monotonic() + PATIENCE
        while time.monotonic() < limit:
            host = random.choice([each for each in self.serving if not each.going])
            try:
                response = wire.load_response(call(host))
            except (OSError, HTTPException, ValueError):
                if not host.going:
                    raise
                self.seen["requests cut off by a kill or a stop"] += 1
                continue
            passing = NOT_YET + STOPPING if host.going else NOT_YET
            if response.ok or response.error.code not in passing:
                return response
            time.sleep(0.5)
        raise TimeoutError("The request is lost.")

    def send(self, intent, payload, key=None, session=None):
        return self.ask(lambda host: host.send(intent, payload, key=key, session=session))

    def refund(self, order):
        amount = self.owed[order] = random.randint(1, 100)
        request = ("order.refund", {"order": order, "amount": amount}, f"refund-{order}")
        expect(self.send(*request).unwrap(), f"receipt {order}")
        if order % 3 == 0:
            again = self.send(*request)
            expect((again.unwrap(), again.metadata.extra["replayed"]), (f"receipt {order}", True))

    def reviewed_refund(self, order):
        """Its sender goes away once it waits, so the hosts alone must bring it to an end."""
        payload = {"order": order, "amount": 500, "review": True}
        self.owed[order] = None if order % 2 else 500
        response = self.send("order.refund", payload, f"refund-{order}")
        if response.ok or response.error.code != "REQUEST_WAITING":  # it was sent again
            expect(response.unwrap(), "declined" if order % 2 else f"receipt {order}")

    def trip(self, number):
        """Its seat is held, and timers decide whether it is booked or released."""
        self.trips[number] = number % 3 == 0
        response = self.send("trip.book", number, f"trip-{number}")
        if not response.ok and response.error.code != "REQUEST_WAITING":  # it was sent again
            expect(response.error.code, "DECLINED")

    def gift(self, order):
        """A conversation, whose messages may each reach another host."""
        messages = itertools.count()

        def say(text):
            key = f"message-{order}-{next(messages)}"
            return self.send("chat.message", {"text": text}, key, f"talk-{order}").unwrap()

        self.owed[order] = None
        if say(f"send a gift for order {order}")["status"] != "confirming":  # lost in a kill
            expect(say(f"send a gift for order {order}")["status"], "confirming")
        if order % 2:
            say("no")
            return
        self.owed[order] = 5
        if say("yes")["status"] == "confirming":
            say("yes")

    def chat(self, number):
        words, events = [f"{number}-{each}" for each in range(6)], []

        def stream(host):
            *events[:], response = host.lines("llm.chat", {"words": words})
            if "event" in response:
                raise ConnectionError("The stream ended with no response.")
            return response

        response = self.ask(stream)
        expect(response.unwrap(), words)
        last = events[-1]["event"]["attempt"]
        expect([e["event"]["data"] for e in events if e["event"]["attempt"] == last], words)
        self.seen[f"answers by the {response.metadata.agent}"] += 1
        self.seen["retries"] += len([try_ for each in response.attempts for try_ in each.retried])
        self.seen["open circuits"] += any(
            each.error.code == "CIRCUIT_OPEN" for each in response.failures
        )

    def impatient_chat(self, number):
        """Hangs up on the host that is being measured, in mid-answer."""
        with closing(self.serving[0].lines("llm.chat", {"words": [str(number)] * 20})) as lines:
            expect(next(lines)["event"]["data"], str(number))

    def free_text(self, number):
        text, answer = random.choice(list(TEXTS.items()))
        expect(self.send("text.route", {"text": text}).unwrap(), answer)

    def webhook(self, number):
        event = {
            "issue": {"number": number, "title": "Crash at the start", "body": "See the log."},
            "repository": {"full_name": "example/lighthouse"},
        }
        actions = self.send("github.issues.opened", event, f"delivery-{number}").unwrap()
        expect(str(number) in str(actions), True)

    def tool(self, number):
        answer = self.send("tools.shout", {"text": f"no. {number}"}).unwrap()
        expect(answer, {"result": f"NO. {number}"})

    def child(self, number):
        expect(self.send("math.square", {"number": number}).unwrap(), number**2)


def expect(actual, expected):
    if actual != expected:
        raise AssertionError(f"Expected {expected!r}, and got {actual!r}.")
