"""`TextRouter`, and reading one from `[plugins.text]`."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from intentrouter import (
    BaseAgent,
    ConfigError,
    Problem,
    Router,
    hookimpl,
)
from intentrouter.plugin_kit import IntentPattern, did_you_mean, read_path, read_table

from . import _checks
from ._agents import ClassifyText, RouteText
from ._arguments.fields import fields_of
from ._checks import DEFAULT_MODEL, Model
from ._gates import Gates
from ._marks import marked_names, read_marks
from ._reader import TextReader
from ._settings import CLASSIFY, ROUTE, GivenExamples, Settings, input_types, read_examples

_TABLE = "[plugins.text]"


class TextRouter:
    """Serves `text.classify` and `text.route`, from the capabilities' `examples` and these.

    Both rank before your own agents. `text.route` fills the payload's missing fields, and gives
    the chosen intent's answer without its `output=` type, with the `intent` and `score` in
    `metadata.extra`. That intent meets a root's admit hooks, and the sender's `emits`.

    `NEEDS_INPUT` means that `input=` refused the payload, or that the agent answered
    `VALIDATION_ERROR` with `details["errors"]` before emitting. A fallback goes on only after that
    and `NO_MATCH`.

    Examples are learnt at the start, which fails beyond the limit of a `Classifier`. When agents
    come or go, a thread learns again. Requests wait for it at most half a second, and then use the
    earlier examples, which also stay if the new ones are too many.

    :param model: As for a `Classifier`, and so are `out_of_scope` and `threshold`. In a config,
        write None as `false`.
    :param examples: More examples: a mapping of intents to texts, or a CSV, JSON, TOML or YAML
        file.
    :param intents: The patterns that text may reach, by default all local intents. A peer's
        examples count only if they are listed.
    :param language: That of the dates and numbers in a text. Numbers in words are read in several
        European languages.
    """

    def __init__(
        self,
        model: Model = DEFAULT_MODEL,
        examples: GivenExamples = None,
        out_of_scope: Iterable[str] = (),
        threshold: float | None = None,
        intents: str | Iterable[str] | None = None,
        language: str = "en",
    ) -> None:
        in_scope, unlabelled = read_examples(examples)
        self._settings = Settings(
            model=_checks.model(model),
            examples=in_scope,
            out_of_scope=(*_checks.texts("out_of_scope", out_of_scope), *unlabelled),
            threshold=_checks.threshold(threshold),
            intents=None if intents is None else _patterns(intents),
            language=_checks.language(language),
        )

    @hookimpl
    def intentrouter_agents(self, router: Router) -> list[BaseAgent]:
        reader = TextReader(self._settings, router)
        router.add_plugin(reader)
        router.add_plugin(Gates(router))
        return [ClassifyText(reader, router), RouteText(reader, router)]

    @hookimpl
    def intentrouter_check(self, router: Router) -> list[Problem]:
        return [Problem(kind="text_examples", message=each) for each in self._faults(router)]

    def _faults(self, router: Router) -> Iterator[str]:
        examples = self._settings.examples_in(router)
        if not examples:
            yield "No intent can be reached by text. Give examples= to an agent or to TextRouter."
        if reason := _checks.why_too_many(examples, self._settings.out_of_scope):
            yield reason
        for pattern in self._settings.intents or ():
            if not any(map(pattern.matches, examples)):
                yield f"TextRouter's pattern {pattern.text!r} matches no intent with examples."
        for intent in sorted({CLASSIFY, ROUTE} & self._settings.examples.keys()):
            yield f"The examples for {intent!r} are not used, since no text can reach it."
        out_of_scope = {text.casefold() for text in self._settings.out_of_scope}
        owners: dict[str, str] = {}
        for intent, texts in examples.items():
            if not (explanation := router.explain(intent)).candidates:
                hint = did_you_mean(intent, explanation.suggestions)
                yield f"There are examples for {intent!r}, which no agent serves.{hint}"
            yield from _stray_marks(router, intent, texts)
            for text in (read_marks(each).text for each in texts):
                if text.casefold() in out_of_scope:
                    yield f"{text[:80]!r} is an example of {intent!r} and out of scope. Keep one."
                if (first := owners.setdefault(text.casefold(), intent)) != intent:
                    yield f"{text[:80]!r} is an example of {first!r} and of {intent!r}. Keep one."


def _stray_marks(router: Router, intent: str, examples: Iterable[str]) -> Iterator[str]:
    typed = [fields_of(each, router.converter) for each in input_types(router, intent)]
    if not typed or None in typed:
        return
    fields = {name: field for each in typed for name, field in (each or {}).items()}
    for name in marked_names(examples):
        marked = f"An example of {intent!r} marks a value as {name!r}"
        if name not in fields:
            yield f"{marked}, which is no field of its input.{did_you_mean(name, fields)}"
        elif fields[name].kind == "other":
            yield f"{marked}, whose type cannot be read from a text. Take the mark out."


def _patterns(intents: str | Iterable[str]) -> tuple[IntentPattern, ...]:
    listed = [intents] if isinstance(intents, str) else intents
    return tuple(map(IntentPattern, _checks.texts("intents", listed)))


def from_table(table: Mapping[str, Any], base_dir: Path) -> TextRouter:
    settings = read_table(_TABLE, table, inspect.signature(TextRouter).parameters)
    if not isinstance(examples := settings.get("examples", {}), Mapping):
        settings["examples"] = read_path(f"The examples in {_TABLE}", examples, base_dir)
    if (model := settings.get("model")) is False:  # TOML has no None
        settings["model"] = None
    elif model is not None:
        folder = read_path(f"The model in {_TABLE}", model, base_dir)
        settings["model"] = folder if folder.is_dir() or str(model).startswith(".") else model
    try:
        return TextRouter(**settings)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"In {_TABLE}: {error}") from None
