"""Which intents a sentence asks for."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from intentrouter_text import Classification, TextReader

from .words import Ear, plain_words, respelled, unswapped

_SHARE_OF_THE_WHOLE = 0.8
_MAX_CUTS = 4  # each costs two classifications
_MAX_REQUESTS = 3
_EXAMPLES_TO_SPELL_BY = 50
_CLEAR_AS_TYPED = 0.5  # a score
_LONGEST_NAME = 3  # words
_REACH_OF_A_NEGATION = 4  # words, as in "not want you to cancel"
_SENTENCE_END = re.compile(r"[.?!;,]\s+|[\n\u3002\uff0c\uff1f]")
_FOLLOWING_WORDS = re.compile(r"(?: [^\W\d]+\b)+")
_NO_PART_OF_A_NAME = (
    *("articles", "adverbs", "conjunctions", "conditions", "fillers", "hesitations"),
    *("negations", "not_values", "please", "thanks", "vague", "days", "weekdays", "months"),
)

Stance = Literal["wanted", "doubtful", "denied"]


class Asked(NamedTuple):
    intent: str
    text: str
    arguments: Mapping[str, str]
    score: float


class Requests:
    def __init__(self, reader: TextReader, ear: Ear) -> None:
        self._reader, self._ear = reader, ear

    def within(self, text: str) -> list[Asked]:
        """None, one, or several in the order in which they were said."""
        return self._parts(text, self._despite_slips(text), _MAX_REQUESTS)

    def _despite_slips(self, text: str) -> Classification:
        """A word with two letters swapped shares little wording with the right one."""
        as_typed = self._reader.classify(text)
        if as_typed.intent is not None and as_typed.candidates[0].score >= _CLEAR_AS_TYPED:
            return as_typed
        examples = self._reader.nearest(text, _EXAMPLES_TO_SPELL_BY)
        known = {word for example, _, _ in examples for word in plain_words(example)}
        if (mended := unswapped(text, known)) == text:
            return as_typed
        result = self._reader.classify(mended)
        return result if all(each in text for each in result.arguments.values()) else as_typed

    def withdrawn(self, text: str) -> list[Asked]:
        """What "please cancel my refund" calls off, unless cancelling is a request of its own."""
        start, end = next(self._ear.find(text, "withdrawals"), (0, 0))
        if not end or self._ear.has(text[:start], "negations"):
            return []
        examples = (each for asked in self.within(text) for each in self._examples(asked))
        if any(self._ear.has(each, "withdrawals") for each in examples):
            return []
        return self.within(text[end:])

    def is_its_own_word(self, text: str, intent: str) -> bool:
        """Is the text's "cancel" also how one asks for this intent?"""
        said = {text[start:end].casefold() for start, end in self._ear.find(text, "withdrawals")}
        nearest = self._reader.nearest(text, _EXAMPLES_TO_SPELL_BY)
        own = [re.sub(r"[._-]", " ", intent), *(each for each, it, _ in nearest if it == intent)]
        return any(f" {word} " in f" {' '.join(plain_words(it))} " for word in said for it in own)

    def is_only_asking(self, asked: Asked) -> bool:
        """As in "did you cancel it?" or "cancel it if it is late", unless an example is alike."""
        start = self._ear.after(asked.text, "hesitations", "greetings", "conjunctions")
        if self._ear.begins_with(start, "questions"):
            opening = plain_words(start)[:2]
            return all(plain_words(each)[:2] != opening for each in self._examples(asked))
        return self._ear.has(start, "conditions") and not any(
            self._ear.has(each, "conditions") for each in self._examples(asked)
        )

    def stance(self, asked: Asked) -> Stance:
        """A negation that the nearest examples share, as in "I cannot log in", denies nothing."""
        if not self._ear.has(asked.text, "negations"):
            return "wanted"
        examples = self._examples(asked)
        sharing = [text for text in examples if self._ear.has(text, "negations")]
        # "I don't want it" shares its negation with "don't cancel it", but not what that denies.
        verbs = {*plain_words(re.sub(r"[._-]", " ", asked.intent.rpartition(".")[2]))}
        for text in {*examples} - {*sharing}:
            first = plain_words(self._ear.after(text, "please", "fillers", "articles"))[:1]
            verbs.update(word for word in first if not self._ear.has(word, "not_values"))
        shared = {word for text in sharing for word in self._denied(text)}
        if verbs & {*self._denied(asked.text)} - shared:
            return "denied"
        return "wanted" if sharing else "doubtful"

    def whole_names(self, asked: Asked) -> dict[str, str]:
        """Its arguments. With no capitals to go by, the tagger takes "new" of "to new york"."""
        fields = self._reader.form(asked.intent).fields
        return {
            name: self._whole_name(asked, value)
            if name in fields and fields[name].kind == "text" and value.islower()
            else value
            for name, value in asked.arguments.items()
        }

    def _whole_name(self, asked: Asked, value: str) -> str:
        """The few words after the preposition before it, as far as they can be a name."""
        place = asked.text.find(value)
        starts = [end for _, end in self._ear.find(asked.text[:place], "prepositions")]
        following = _FOLLOWING_WORDS.match(asked.text, starts[-1]) if starts else None
        if following is None:
            return value
        end = next(self._ear.find(following[0], *_NO_PART_OF_A_NAME), None)
        words = following[0][: end[0] if end else None].split()
        if not words or words == value.split():
            return value
        others = [each for each in asked.arguments.values() if each != value]
        texts = [*self._examples(asked), *others, *self._ear.date_words]
        known = {word for text in texts for word in plain_words(text)} - {*plain_words(value)}
        name = [words[0], *takewhile(lambda word: respelled(word, known) not in known, words[1:])]
        is_whole = {*value.split()} <= {*name} or not self._ear.after(value, *_NO_PART_OF_A_NAME)
        return " ".join(name) if is_whole and len(name) <= _LONGEST_NAME else value

    def _examples(self, asked: Asked) -> list[str]:
        """Those of its own intent among the five nearest."""
        nearest = self._reader.nearest(asked.text)
        return [text for text, intent, _ in nearest if intent == asked.intent]

    def _denied(self, text: str) -> Iterator[str]:
        for _, end in self._ear.find(text, "negations"):
            clause = _SENTENCE_END.split(text[end:])[0]
            if withdrawal := next(self._ear.find(clause, "withdrawals"), None):
                clause = clause[: withdrawal[1]]  # "don't cancel the refund" denies no refund
            stop = next(self._ear.find(clause, "conjunctions", "please", "hesitations"), None)
            yield from plain_words(clause[: stop[0]] if stop else clause)[:_REACH_OF_A_NEGATION]

    def _parts(self, text: str, whole: Classification, most: int) -> list[Asked]:
        least = _SHARE_OF_THE_WHOLE * whole.candidates[0].score if whole.candidates else 0
        for left, right in islice(self._cuts(text), _MAX_CUTS if most > 1 else 0):
            first = _accepted(left, self._reader.classify(left))
            if first and first[0].score >= least:
                rest = self._parts(right, self._reader.classify(right), most - 1)
                if rest and rest[0].score >= least and _differ(first[0], rest[0]):
                    return first + rest
        return _accepted(text, whole)

    def _cuts(self, text: str) -> Iterator[tuple[str, str]]:
        stops = (found.span() for found in _SENTENCE_END.finditer(text))
        for start, end in [*self._ear.find(text, "conjunctions"), *stops]:
            left, right = text[:start].rstrip(" ,"), self._ear.after(text[end:], "conjunctions")
            if len(plain_words(left)) >= 2 and len(plain_words(right)) >= 2:
                yield left, right.strip()


def _accepted(text: str, result: Classification) -> list[Asked]:
    if result.intent is None:
        return []
    return [Asked(result.intent, text, result.arguments, result.candidates[0].score)]


def _differ(one: Asked, other: Asked) -> bool:
    if one.intent != other.intent:
        return True
    names = one.arguments.keys()
    return bool(names) and names == other.arguments.keys() and one.arguments != other.arguments
