"""How a host and a worker keep track of one call, in the broker's Redis.

Celery carries the message, but its result backend will not do for the way back. It keeps a
connection for each thread that ever waited, reconnects past the caller's time, may be set to
pickle, and never learns of a worker that was killed whole. So each call has four names:

- A ticket, made by the host. Whoever deletes it decides: the worker, to run the call, or the
  host, to withdraw it. So a message that is delivered twice runs once. Its time to live tells
  the worker how long the host will wait, on one clock. It also holds the request, since Celery
  logs a message that it cannot handle, and keeps one for ever in a queue that nobody serves.
- A channel, to which the worker listens while it runs the call. Redis drops that when it dies.
- A list for the reply, which reading removes. If someone streams, the events come first in it.
- A key that the host sets to cancel the call, and that the worker looks for while it runs.

A busy worker fetches messages ahead and sits on them. The host then posts the message again for
an idle one, which the ticket makes safe, and the app's own tasks are fetched as they always were.
"""

import json
import uuid
from enum import Enum, auto
from time import monotonic
from typing import TYPE_CHECKING, Any

import kombu
import redis

from .._calls import Call
from .broker import SOCKET_SECONDS, release

if TYPE_CHECKING:
    from celery import Celery

TASK = "intentrouter.call"
TERMS = "intentrouter"  # the message's header for what the envelope does not say
LIST_AGENTS = "agents"  # the one request that is no envelope
MISCONFIGURED, OVERLOADED = "is misconfigured", "has too many calls"  # how a refusal may begin

LONGEST_LOOK = 0.5

_LINGER_SECONDS = 60  # how long a ticket or a reply outlasts a host that has died
_BACKLOG, _MESSAGES_SEARCHED = 10, 50


def look_seconds(waited: float) -> float:
    """How long either end lets pass before it looks at a call again."""
    return min(max(waited / 4, 0.1), LONGEST_LOOK)


class Stage(Enum):
    WAITING = auto()
    RUNNING = auto()
    ANSWERED = auto()
    LOST = auto()


class Place(Enum):
    QUEUE = auto()
    BACKLOG = auto()  # a long queue, in which another message would be no faster
    PARKED = auto()  # with a worker that has fetched it


class Mailbox:
    """One thread's connections to the broker. Its methods raise `BROKER_ERRORS`."""

    def __init__(self, app: "Celery[Any]", connection: Any) -> None:
        self._app = app
        self._connection = connection
        self.has_issued = False
        channel: Any = connection.default_channel
        self._producer = kombu.Producer(channel)
        self._redis: Any = redis.Redis(connection_pool=channel.pool)
        self._presence: Any = self._redis.pubsub()
        self._prefix: str = channel.global_keyprefix
        self._lane_suffixes = [
            f"{channel.sep}{step}" if step else "" for step in channel.priority_steps
        ]

    def close(self) -> None:
        release(self._connection)

    def issue(self, ticket: str, request: str, seconds: float) -> None:
        milliseconds = int((seconds + _LINGER_SECONDS) * 1000)
        self._redis.set(self._name("ticket", ticket), request, px=milliseconds)
        self.has_issued = True

    def post(self, ticket: str, queue: str, call: Call, *, again: bool = False) -> None:
        terms = {
            "ticket": ticket,
            "queue": queue,
            "allowed": call.allowed,
            "streamed": bool(call.on_event),
        }
        self._app.send_task(
            TASK,
            args=(ticket,),
            task_id=str(uuid.uuid4()) if again else ticket,
            queue=queue,
            expires=call.left(),
            headers={TERMS: terms},
            producer=self._producer,
            serializer="json",
            retry=False,
            ignore_result=True,
            add_to_parent=False,
        )

    def collect(self, ticket: str, seconds: float) -> bytes | None:
        found = self._redis.blpop([self._name("reply", ticket)], max(seconds, 0.01))
        return bytes(found[1]) if found else None

    def stage(self, ticket: str) -> Stage:
        """A call passes through the stages in the order in which they are looked at."""
        steps = self._redis.pipeline(transaction=False)
        steps.exists(self._name("ticket", ticket))
        steps.pubsub_numsub(self._name("running", ticket))
        steps.exists(self._name("reply", ticket))
        waiting, [(_, running)], answered = steps.execute()
        found = {Stage.WAITING: waiting, Stage.RUNNING: running, Stage.ANSWERED: answered}
        return next(filter(found.get, found), Stage.LOST)

    def place(self, ticket: str, queue: str) -> Place:
        """Where a waiting call's message is. A backlog is not searched."""
        lanes = self._lanes(queue)
        if any(length > _BACKLOG for _, length in lanes):
            return Place.BACKLOG
        return Place.QUEUE if any(self._find(ticket, lane) for lane, _ in lanes) else Place.PARKED

    def leave_backlog(self, ticket: str, queue: str) -> bool:
        """Take its message out of a long queue. True if it was there."""
        for lane, length in self._lanes(queue):
            if length > _BACKLOG and (message := self._find(ticket, lane)):
                return bool(self._redis.lrem(lane, -1, message))
        return False

    def take_newest(self, queue: str) -> dict[str, Any] | None:
        """Take the latest call's message out of the queue, and give its terms."""
        for lane, _ in self._lanes(queue):
            for message in self._redis.lrange(lane, 0, _BACKLOG):
                headers = json.loads(message)["headers"] if TASK.encode() in message else {}
                if headers.get("task") != TASK:
                    continue
                terms: dict[str, Any] = headers[TERMS]
                is_first_post = headers["id"] == terms["ticket"]
                if is_first_post and self._redis.lrem(lane, 1, message):
                    return terms
        return None

    def _lanes(self, queue: str) -> list[tuple[str, int]]:
        """The lists that hold the queue's messages, by priority, with their lengths."""
        lanes = [f"{self._prefix}{queue}{suffix}" for suffix in self._lane_suffixes]
        steps = self._redis.pipeline(transaction=False)
        for lane in lanes:
            steps.llen(lane)
        return [each for each in zip(lanes, steps.execute(), strict=True) if each[1]]

    def _find(self, ticket: str, lane: str) -> bytes | None:
        oldest = self._redis.lrange(lane, -_MESSAGES_SEARCHED, -1)
        return next((each for each in oldest if ticket.encode() in each), None)

    def cancel(self, ticket: str) -> None:
        self._redis.set(self._name("cancel", ticket), "", ex=_LINGER_SECONDS)

    def is_cancelled(self, ticket: str) -> bool:
        return bool(self._redis.delete(self._name("cancel", ticket)))

    def withdraw(self, ticket: str) -> bool:
        """True if no worker has taken the call. None will now."""
        return bool(self._redis.delete(self._name("ticket", ticket)))

    def attend(self, ticket: str) -> None:
        self._presence.subscribe(self._name("running", ticket))
        self._await("subscribe")

    def claim(self, ticket: str) -> tuple[bytes, float]:
        """The request, and the seconds that the host will wait: not above 0 if it must not run."""
        steps = self._redis.pipeline()
        steps.get(self._name("ticket", ticket))
        steps.pttl(self._name("ticket", ticket))
        steps.delete(self._name("ticket", ticket))
        request, milliseconds, _ = steps.execute()
        return request or b"", milliseconds / 1000 - _LINGER_SECONDS

    def reply(self, ticket: str, text: str, expires: float) -> int:
        """Add an event or the response. Returns how many the host has yet to read."""
        steps = self._redis.pipeline()
        steps.rpush(self._name("reply", ticket), text)
        steps.expire(
            self._name("reply", ticket), _LINGER_SECONDS + int(max(0, expires - monotonic()))
        )
        return int(steps.execute()[0])

    def unread(self, ticket: str) -> int:
        return int(self._redis.llen(self._name("reply", ticket)))

    def refuse(self, ticket: str, text: str) -> None:
        """Claim and reply in one step, so that the host never takes the call for lost."""
        name, reply = self._name("ticket", ticket), self._name("reply", ticket)

        def refuse_if_waiting(steps: Any) -> None:
            if steps.exists(name):
                steps.multi()
                steps.delete(name).rpush(reply, text).expire(reply, _LINGER_SECONDS)

        self._redis.transaction(refuse_if_waiting, name)

    def leave(self) -> None:
        self._presence.unsubscribe()
        self._await("unsubscribe")

    def _await(self, confirmation: str) -> None:
        for _ in range(SOCKET_SECONDS):
            message = self._presence.get_message(timeout=1)
            if message and message["type"] == confirmation:
                return
        raise redis.TimeoutError(f"Redis did not confirm the {confirmation}.")

    def _name(self, kind: str, ticket: str) -> str:
        return f"{self._prefix}intentrouter:{kind}:{ticket}"
