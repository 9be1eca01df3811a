"""What one router's examples have taught, kept up to date as its agents come and go."""

import logging
import threading
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

from intentrouter import AgentInitializationError, AgentState, Intent, IntentRef, Router, hookimpl
from intentrouter.plugin_kit import Lock, check_seconds

from ._arguments.fields import fields_of
from ._arguments.form import Form
from ._checks import Examples
from ._classifying.classifier import Classification, Classifier
from ._errors import TextError
from ._settings import Settings, input_types

log = logging.getLogger("intentrouter.text")

# A few examples are learnt within this, so a text that follows at once finds its new intent.
_GRACE_SECONDS = 0.5


def fit(settings: Settings, examples: Examples) -> Classifier:
    return Classifier(
        examples, settings.model, out_of_scope=settings.out_of_scope, threshold=settings.threshold
    )


class TextReader:
    """Reads texts as a router's `TextRouter` does. Get it with `router.find_plugin(TextReader)`.

    Changed examples are learnt on a thread of its own, and the last fit is used meanwhile.
    """

    def __init__(self, settings: Settings, router: Router) -> None:
        self._settings = settings
        self._router = router
        self._seen: tuple[Mapping[str, object] | None, Examples, dict[str, Form]] = (None, {}, {})
        self._classifier: Classifier | None = None
        self._learnt: Examples | None = None  # or tried, if they could not be learnt
        self._failure: TextError | None = None
        self._lock = Lock()  # for the next three
        self._learner: threading.Thread | None = None
        self._grace_ends = 0.0
        self._is_closed = False

    def classify(self, text: str) -> Classification:
        """Among the intents that text may reach at this moment."""
        result, reachable = self._current().classify(text), self._examples()
        # The last fit may know an intent that has gone since.
        candidates = tuple(each for each in result.candidates if each.intent in reachable)
        if result.intent not in reachable:
            return Classification(None, candidates)
        return Classification(result.intent, candidates, result.arguments)

    def nearest(self, text: str, count: int = 5) -> list[tuple[str, str | None, float]]:
        """The examples most like the text, each with its intent and a likeness from 0 to 1."""
        return self._current().nearest(text, count)

    def form(self, intent: Intent[Any, Any] | IntentRef | str) -> Form:
        """The fields of the intent's `input=`, and how to fill them from what a person types."""
        ref = intent.ref if isinstance(intent, Intent) else intent
        name = str(IntentRef(ref) if isinstance(ref, str) else ref)
        examples, forms = self._look()
        if name in forms:
            return forms[name]
        input_type = next(iter(input_types(self._router, name)), None)
        fields = None if input_type is None else fields_of(input_type, self._router.converter)
        find = partial(self._arguments, name)
        form = Form(fields, examples.get(name, ()), self._settings.language, find)
        return forms.setdefault(name, form) if name in examples else form

    def wait(self, timeout: float | None = None) -> bool:
        """Until the registered agents' examples are learnt. False if the time ran out."""
        if timeout is not None:
            check_seconds("timeout", timeout, zero=True)
        if learner := self._learn_changes():
            learner.join(timeout)
        return learner is None or not learner.is_alive()

    @hookimpl
    def intentrouter_started(self) -> None:
        self.wait()  # for agents that others registered as they started

    @hookimpl
    def intentrouter_state_changed(self, new: AgentState) -> None:
        if new is AgentState.READY:
            self._learn_changes()

    @hookimpl
    def intentrouter_shutdown(self) -> None:
        with self._lock:
            self._is_closed, learner = True, self._learner
        if learner is not None:
            learner.join()

    def _start(self) -> None:
        """Both agents call it. A model that cannot be had is not asked for twice."""
        if self._learnt is None:
            examples = self._examples()
            try:
                self._classifier = fit(self._settings, examples)
            except TextError as error:
                self._failure = error
            self._learnt = examples
        if self._failure is not None:
            raise AgentInitializationError(str(self._failure).removesuffix(".")) from self._failure

    def _allow_grace(self, time_left: float | None) -> None:
        """Wait a moment for a change that has only just been made."""
        if learner := self._learn_changes():
            grace = self._grace_ends - monotonic()
            learner.join(grace if time_left is None else min(grace, time_left / 4))

    def _arguments(self, intent: str, text: str) -> dict[str, str]:
        return self._current().arguments(text, intent)

    def _current(self) -> Classifier:
        if self._classifier is None:
            raise self._failure or TextError("Nothing is learnt until the router has started.")
        self._learn_changes()
        return self._classifier

    def _examples(self) -> Examples:
        return self._look()[0]

    def _look(self) -> tuple[Examples, dict[str, Form]]:
        """The examples of this moment, which are the same object while they stay equal."""
        seen_agents, examples, forms = self._seen
        if (agents := self._router.agents) is not seen_agents:
            found, forms = self._settings.examples_in(self._router), {}
            examples = examples if found == examples else found
            self._seen = agents, examples, forms
        return examples, forms

    def _learn_changes(self) -> threading.Thread | None:
        """The thread that is learning them, if there are any."""
        if self._classifier is None or self._examples() is self._learnt:
            return None
        with self._lock:
            # After a fork the parent's thread is not alive.
            if not self._is_closed and not (self._learner and self._learner.is_alive()):
                learner = threading.Thread(target=self._learn, name="intentrouter-text")
                learner.start()
                self._learner, self._grace_ends = learner, monotonic() + _GRACE_SECONDS
            return self._learner

    def _learn(self) -> None:
        while self._classifier is not None:
            with self._lock:
                if self._is_closed or (examples := self._examples()) is self._learnt:
                    self._learner = None
                    return
            try:
                self._classifier = self._classifier.with_examples(examples)
            except (TextError, MemoryError) as error:
                log.error("The changed examples are not in use. %s", error)
            finally:
                self._learnt = examples
