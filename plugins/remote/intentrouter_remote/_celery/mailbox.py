"""How a host and a worker keep track of one call, in the broker's Redis.

Celery carries the message, but its result backend will not do for the way back. It keeps a
connection for each thread that ever waited, reconnects past the caller's time, may be set to
pickle, and never learns of a worker that was killed whole. So each call has three names:

- A ticket, made by the host. Whoever deletes it decides: the worker, to run the call, or the
  host, to withdraw it. So a message that is delivered twice runs once. Its time to live tells
  the worker how long the host will wait, on one clock. It also holds the request, since Celery
  logs a message that it cannot handle, and keeps one for ever in a queue that nobody serves.
- A channel, to which the worker listens while it runs the call. Redis drops that when it dies.
- A list for the reply, which reading removes.
"""

from typing import TYPE_CHECKING, Any

import kombu.exceptions
import redis

if TYPE_CHECKING:
    from celery import Celery

TASK = "intentrouter.call"
LIST_AGENTS = "agents"  # the one request that is no envelope
BROKER_ERRORS = (redis.RedisError, kombu.exceptions.KombuError, OSError)

_SOCKET_SECONDS = 5
_LINGER_SECONDS = 60  # how long a ticket or a reply outlasts a host that has died


class Mailbox:
    """One thread's connections to the broker. Its methods raise `BROKER_ERRORS`."""

    def __init__(self, app: "Celery[Any]") -> None:
        limits = {"socket_timeout": _SOCKET_SECONDS, "socket_connect_timeout": _SOCKET_SECONDS}
        self._app = app
        self._connection: Any = app.connection_for_write(transport_options=limits)
        try:
            self._connection.ensure_connection(max_retries=0)
            channel: Any = self._connection.default_channel
        except BaseException:
            self.close()
            raise
        self._producer = kombu.Producer(channel)
        self._redis: Any = redis.Redis(connection_pool=channel.pool)
        self._presence: Any = self._redis.pubsub()
        self._prefix = f"{channel.global_keyprefix}intentrouter"

    def close(self) -> None:
        self._connection.release()

    def issue(self, call: str, request: str, seconds: float) -> None:
        milliseconds = int((seconds + _LINGER_SECONDS) * 1000)
        self._redis.set(self._name("ticket", call), request, px=milliseconds)

    def post(self, call: str, queue: str, seconds: float) -> None:
        self._app.send_task(
            TASK,
            args=(call,),
            task_id=call,
            queue=queue,
            expires=seconds,
            producer=self._producer,
            serializer="json",
            retry=False,
            ignore_result=True,
            add_to_parent=False,
        )

    def collect(self, call: str, seconds: float) -> bytes | None:
        found = self._redis.blpop([self._name("reply", call)], max(seconds, 0.01))
        return bytes(found[1]) if found else None

    def is_lost(self, call: str) -> bool:
        """Is it neither waiting, running nor answered? A call passes through them in that order."""
        steps = self._redis.pipeline(transaction=False)
        steps.exists(self._name("ticket", call))
        steps.pubsub_numsub(self._name("running", call))
        steps.exists(self._name("reply", call))
        waiting, [(_, running)], answered = steps.execute()
        return not (waiting or running or answered)

    def withdraw(self, call: str) -> bool:
        """True if no worker has taken the call. None will now."""
        return bool(self._redis.delete(self._name("ticket", call)))

    def attend(self, call: str) -> None:
        self._presence.subscribe(self._name("running", call))
        self._await("subscribe")

    def claim(self, call: str) -> tuple[bytes, float]:
        """The request, and the seconds that the host will wait: not above 0 if it must not run."""
        steps = self._redis.pipeline()
        steps.get(self._name("ticket", call))
        steps.pttl(self._name("ticket", call))
        steps.delete(self._name("ticket", call))
        request, milliseconds, _ = steps.execute()
        return request or b"", milliseconds / 1000 - _LINGER_SECONDS

    def reply(self, call: str, text: str) -> None:
        steps = self._redis.pipeline()
        steps.rpush(self._name("reply", call), text)
        steps.expire(self._name("reply", call), _LINGER_SECONDS)
        steps.execute()

    def leave(self) -> None:
        self._presence.unsubscribe()
        self._await("unsubscribe")

    def _await(self, confirmation: str) -> None:
        for _ in range(_SOCKET_SECONDS):
            message = self._presence.get_message(timeout=1)
            if message and message["type"] == confirmation:
                return
        raise redis.TimeoutError(f"Redis did not confirm the {confirmation}.")

    def _name(self, kind: str, call: str) -> str:
        return f"{self._prefix}:{kind}:{call}"
