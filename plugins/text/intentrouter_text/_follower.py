"""A classifier that follows one router's agents as they come and go."""

import logging
from collections.abc import Mapping

from intentrouter import AgentInitializationError, Router
from intentrouter.plugin_kit import Lock

from ._arguments import Examples
from ._classifying.classifier import Classification, Classifier
from ._errors import TextError
from ._settings import Settings

log = logging.getLogger("intentrouter.text")


def fit(settings: Settings, examples: Examples) -> Classifier:
    return Classifier(
        examples, settings.model, out_of_scope=settings.out_of_scope, threshold=settings.threshold
    )


class Follower:
    """The first request to notice a change fits anew, and the others use the last fit meanwhile.

    So registering many agents in a row costs one fit, and no thread of our own is needed.
    """

    _classifier: Classifier

    def __init__(self, settings: Settings, router: Router) -> None:
        self._settings = settings
        self._router = router
        self._seen: tuple[Mapping[str, object] | None, Examples] = (None, {})
        self._fitted: Examples | None = None
        self._fitting = Lock()
        self._failure: TextError | None = None

    def start(self) -> None:
        """Both agents call it. A model that cannot be had is not asked for twice."""
        if self._fitted is None:
            examples = self._examples_now()
            try:
                self._classifier = fit(self._settings, examples)
            except TextError as error:
                self._failure = error
            self._fitted = examples
        if self._failure is not None:
            raise AgentInitializationError(str(self._failure).removesuffix(".")) from self._failure

    def classify(self, text: str) -> Classification:
        if self._examples_now() is not self._fitted:
            self._fitting.run_if_free(lambda: self._refit(self._examples_now()))
        result, reachable = self._classifier.classify(text), self._examples_now()
        # The last fit may know an intent that has gone since.
        return Classification(
            result.intent if result.intent in reachable else None,
            tuple(each for each in result.candidates if each.intent in reachable),
        )

    def _examples_now(self) -> Examples:
        seen_agents, examples = self._seen
        if (agents := self._router.agents) is not seen_agents:
            examples = self._settings.examples_in(self._router)
            self._seen = agents, examples
        return examples

    def _refit(self, examples: Examples) -> None:
        if examples != self._fitted:
            try:
                self._classifier = self._classifier.with_examples(examples)
            except TextError as error:
                log.error("The changed examples are not in use. %s", error)
        self._fitted = examples
