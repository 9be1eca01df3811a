"""The agent behind `chat.message`: it takes a session's turn, and reads each message once."""

import time

import attrs

from intentrouter import (
    AgentDefinition,
    AgentInitializationError,
    AgentResponse,
    BaseAgent,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    PluginError,
    Router,
    ShutdownReason,
)
from intentrouter_text import TextError, TextReader

from ._agenda import Agenda
from ._confirmed import Confirmed, durable_of
from ._contract import MAX_CHARACTERS, MESSAGE, Message, Reply
from ._gates import AGENT
from ._keys import message_key, session_key
from ._phrases import Phrases
from ._reading.words import Ear
from ._sending import Sender
from ._session import Session, load_session
from ._storage.store import Lease, SessionBusy, Store, StoreError
from ._turn import Turn
from ._wording import Wording

NO_TEXT_ROUTER = "A Conversation needs a TextRouter. Add one to the plugins, or [plugins.text]."

_CONFIRMATION_LASTS = 600  # seconds
_LONGEST_WAIT = 60  # seconds, for the session's earlier messages
_KEEP_WHILE_STARTED = 90 * 86400
_NO_SESSION = ErrorInfo(
    ErrorCode.VALIDATION_ERROR,
    "chat.message needs a session_id, or everybody would share one conversation. Send it with "
    "context=IntentContext(user_id=..., session_id=...).",
)
_BUSY = ErrorInfo(
    ErrorCode.AGENT_BUSY, "An earlier message of this session is still being read. Send it again."
)


@attrs.frozen
class Settings:
    store: Store
    fallback: str | None
    handover: str | None
    phrases: Phrases
    expires: float


class ConversationAgent(BaseAgent):
    definition = AgentDefinition(AGENT, [MESSAGE], description=MESSAGE.description or "")

    def __init__(self, router: Router, settings: Settings) -> None:
        self._router, self._settings = router, settings
        self._ear = Ear(settings.phrases)

    def on_start(self) -> None:
        try:
            self._reader = self._router.find_plugin(TextReader)
            self._settings.store.open()
        except PluginError:
            raise AgentInitializationError(NO_TEXT_ROUTER.removesuffix(".")) from None
        except StoreError as error:
            raise AgentInitializationError(str(error).removesuffix(".")) from error
        self._durable = durable_of(self._router)
        self._wording = Wording(self._router, self._reader, self._settings.phrases)

    def on_stop(self, reason: ShutdownReason) -> None:
        self._settings.store.close()

    def handle_intent(self, env: IntentEnvelope[Message]) -> AgentResponse:
        time_left = self.context.time_left()
        if not env.context.session_id:
            return AgentResponse.failure(_NO_SESSION)
        patience = _LONGEST_WAIT if time_left is None else min(time_left / 2, _LONGEST_WAIT)
        try:
            with self._settings.store.leased(session_key(env), patience) as lease:
                return AgentResponse.success(self._answer(env, lease))
        except SessionBusy:
            return AgentResponse.failure(_BUSY)
        except StoreError as error:
            self.context.logger.error("%s", error)
            return AgentResponse.failure(ErrorInfo("STORE_ERROR", str(error), exception=error))
        except TextError as error:  # an unknown time zone
            return AgentResponse.failure(ErrorInfo(ErrorCode.VALIDATION_ERROR, str(error)))

    def note_replay(self, env: IntentEnvelope[Message], key: str) -> None:
        """The person may be looking at an old question again, so a yes answers none."""
        with self._settings.store.leased(session_key(env), _LONGEST_WAIT) as lease:
            session = load_session(lease.text)
            if session.last_key != key and session.shown_at is not None:
                session.end(session.reply, shown_at=None)
                self._save(session, lease)

    def _answer(self, env: IntentEnvelope[Message], lease: Lease) -> Reply:
        session, key = load_session(lease.text), message_key(env)
        agenda = self._agenda(session, lease)
        if key in session.keys:
            reply = self._answer_again(session, agenda, is_the_last=key == session.last_key)
            self._save(session, lease)
            return reply
        if not env.payload.text.strip():
            return self._poll(session, agenda, lease)
        shown_at = session.begin(key)
        self._save(session, lease)
        agenda.report(is_heard=True)
        if len(env.payload.text) > MAX_CHARACTERS:
            agenda.say("too_long", "unmatched")
        else:
            # A yes that was sent before the question, such as a second click, is not its answer.
            sent_at = env.metadata.created_at.timestamp()
            may_confirm = shown_at is not None and (
                shown_at <= sent_at and time.time() - shown_at <= _CONFIRMATION_LASTS
            )
            timezone = env.context.baggage.get("timezone")
            turn = Turn(
                self._router, self._reader, self._ear, session, agenda, timezone, may_confirm
            )
            turn.read(env.payload.text.strip())
        reply = agenda.reply()
        is_shown = reply.status == "confirming" and self.context.time_left() != 0
        session.end(reply if key else None, time.time() if is_shown else None)
        self._save(session, lease)
        return reply

    def _answer_again(self, session: Session, agenda: Agenda, *, is_the_last: bool) -> Reply:
        """A recovery's reply reaches nobody, so nothing that is said here counts as said."""
        if is_the_last and session.reply is not None:
            return session.reply
        if not agenda.report(is_heard=False):
            if is_the_last and session.started:
                agenda.say("waiting", "waiting")
            else:
                agenda.say("cut_off" if is_the_last else "seen", "idle")
        return agenda.reply()

    def _poll(self, session: Session, agenda: Agenda, lease: Lease) -> Reply:
        """A host may send it at any time, so it leaves an open question as it is."""
        if session.started:
            agenda.report(is_heard=True)
            self._save(session, lease)
        return agenda.reply()

    def _agenda(self, session: Session, lease: Lease) -> Agenda:
        phrases, wording = self._settings.phrases, self._wording
        sender = Sender(self._router, self.context, wording, phrases)
        confirmed = Confirmed(
            session, lambda: self._save(session, lease), sender, self._durable, phrases
        )
        fallback, handover = self._settings.fallback, self._settings.handover
        return Agenda(
            session, self._reader, sender, confirmed, wording, phrases, fallback, handover
        )

    def _save(self, session: Session, lease: Lease) -> None:
        least = _KEEP_WHILE_STARTED if session.started else 0
        lease.save(session.dump(), max(self._settings.expires, least))
