"""Every word that a conversation says or listens for. A host may replace each entry."""

from collections.abc import Iterable, Mapping
from string import Formatter

from intentrouter.plugin_kit import check_list, check_type, did_you_mean

# Templates. A replacement may use the placeholders that ours has.
SAID = {
    "ask": "What is the {field}?",
    "ask_count": "How many {field}?",
    "ask_choice": "Which {field}: {choices}?",
    "ask_boolean": "{field}: yes or no?",
    "ask_again": "Sorry, I did not get that.",
    "unfit": "That {field} will not do.",
    "confirm": "{action}?",
    "with_values": "{question} ({values})",
    "value": "{field}: {value}",
    "true": "yes",
    "false": "no",
    "date": "{weekday} {day} {month} {year}",
    "datetime": "{date} at {time}",
    "yes_or_no": "Please answer yes or no, or tell me what to change.",
    "resume": "Shall we go back to your earlier request?",
    "doubt": "Just to be sure, is this what you want: {action}?",
    "negated": "Then I will leave that. What would you like me to do?",
    "done": "Done.",
    "dropped": "All right, I will not do that.",
    "nothing_open": "All right. What can I do for you?",
    "hello": "Hello! What can I do for you?",
    "welcome": "You're welcome.",
    "goodbye": "Goodbye!",
    "unmatched": "Sorry, I did not understand that. Could you say it another way?",
    "handover": "I cannot answer that myself.",
    "too_long": "That message is too long for me. Could you shorten it?",
    "too_many": "That is more than I can keep track of. Let us finish the earlier requests first.",
    "refused": "Sorry, I cannot do that for you.",
    "failed": "Sorry, that did not work.",
    "unsure": "I cannot tell whether that went through. Please check before you ask again.",
    "waiting": "That is under way. I will tell you here when it has ended.",
    "still_waiting": "That is under way already, so I have not started it again.",
    "held_up": "That is held up by a problem. I will tell you here when it has ended.",
    "given_up": "That has got stuck, and will not go on until somebody has seen to it. Please get "
    "in touch with us.",
    "stands": "Your earlier request stands, so this would be another one.",
    "ended": 'About "{request}": {outcome}',
    "take_back": 'Take back "{request}"?',
    "taken_back": "That has been taken back.",
    "partly_taken_back": "That has been stopped, but a part of it may have gone through. Please "
    "get in touch with us.",
    "too_late": "That can no longer be taken back.",
    "cut_off": "I was interrupted. Please say that again.",
    "seen": "I have had that message already.",
}

# Lists. A replacement is a list of strings.
HEARD = {
    # These decide what happens to a request.
    "yes": "yes, y, yeah, yea, yep, yup, yes sir, sure, ok, okay, alright, all right, correct, "
    "right, that's right, that is right, that's correct, that is correct, confirm, confirmed, "
    "i confirm, go ahead, go for it, go on, do it, do that, please do, proceed, absolutely, "
    "definitely, certainly, of course, exactly, sounds good, looks good, that works, perfect, "
    "that's fine, i do, i am sure, i'm sure, 👍",
    "no": "no, n, nope, nah, no way, not now, not yet, not really, wrong, that's wrong, "
    "that's not right, i don't think so, incorrect, 👎",
    "never_mind": "never mind, nevermind, nvm, forget it, forget that, forget about it, leave it, "
    "skip it, skip that, drop it, scratch that, take it back, take that back, take back, "
    "withdraw, i changed my mind, i've changed my mind, changed my mind, don't bother, "
    "don't do it, don't do that, do not do that, call it off, call that off",
    "stop": "stop, stop it, stop that, cancel, cancel that, abort, quit, don't, do not, undo, "
    "undo that",
    "withdrawals": "cancel, withdraw, take back, stop, call off, undo, revoke, retract, drop, "
    "forget, scrap, no longer want, no longer need",
    "reasons": "no longer want, no longer need",  # withdrawals that may also answer a "Why?"
    "why": "why, reason",  # in the name of a field that they may answer
    "please": "please, pls, plz",
    "thanks": "thanks, thank you, thx, ty, cheers, many thanks, thanks a lot, thanks so much, "
    "thank you very much, thank you so much",
    "greetings": "hi, hello, hey, hiya, hi there, hello there, hey there, good morning, "
    "good afternoon, good evening",
    "farewells": "bye, goodbye, see you, that's all, that is all, that's it",
    "negations": "not, no, never, don't, doesn't, didn't, won't, can't, cannot, isn't, wasn't, "
    "aren't, hasn't, haven't, shouldn't, wouldn't, couldn't, mustn't, neither, nor",
    "questions": "what, what's, why, how, how's, when, where, where's, which, who, did, does, "
    "do i, do you, is, are, was, were, has, have i, have you, will i, will it, would i, would it, "
    "should i",
    "conditions": "if, unless, as long as, provided, in case, suppose",
    # These help to find requests and values.
    "conjunctions": "and, and then, and also, then, also, plus, but, after that",
    "also": "also, too, as well, another",
    "instead": "instead, rather, i meant, i mean",
    "but": "but",
    "prepositions": "to, in, at, from, for, of",
    "adverbs": "asap, soon, again, now, right now, later, early, next, last, this, with, by, "
    "around, about, via, sometime, someday, atm, currently, like, because",
    "days": "today, tonight, tomorrow",
    "pronouns": "it, that, this, that one, same, the request, my request, that request, "
    "this request",
    "hesitations": "oh, ah, um, uh, er, hm, hmm, well, oops, sorry, wait, hang on, hold on, "
    "actually, so, just, great, cool, on second thought, on second thoughts, my bad, my mistake",
    "fillers": "i meant, i mean, i said, i think, i guess, i believe, it's, it is, it was, "
    "that's, that is, make it, make that, change it to, change that to, change to, should be, "
    "it should be, let's say, let's do, let's go with, how about, what about, maybe, i'd like, "
    "i want, i need, use, try, instead, rather, then, but, and, only, is, was, works, is fine, "
    "would be great, can you, could you, can we, also, too, as well",
    "articles": "the, a, an, my, our, one, to, for, on, in, at, of, from, number, change, wrong, "
    "different",
    "not_values": "i, you, we, me, it, that, this, what, why, how, when, where, which, who, if, "
    "unless, later, now, yet, again, help, think, know, idea, keep, leave, need, want, good, "
    "fine, mind, matter, whatever, anything, nothing, dunno, idk, huh, lol, sure, really, or, "
    "moment, second, sec, minute, can, could, would, will, do, does, are, may",
    "vague": "or, before, after, until, week, if, unless, what, why, when",
    # These also word a date.
    "weekdays": "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday",
    "months": "January, February, March, April, May, June, July, August, September, October, "
    "November, December",
}
_COUNTS = {"weekdays": 7, "months": 12}

GivenPhrases = Mapping[str, str | Iterable[str]]


def placeholders(template: str) -> set[str]:
    """Raises `ValueError` for a stray brace."""
    return {name for _, name, _, _ in Formatter().parse(template) if name is not None}


class Phrases:
    def __init__(self, given: GivenPhrases | None) -> None:
        self._said = dict(SAID)
        self._lists = {name: tuple(text.split(", ")) for name, text in HEARD.items()}
        if not isinstance(given, Mapping | None):
            raise TypeError('phrases must be a mapping, such as {"done": "Fertig."}.')
        for name, value in (given or {}).items():
            if name in SAID:
                self._said[name] = _template(name, value)
            elif name in HEARD:
                self._lists[name] = _list(name, value)
            else:
                hint = did_you_mean(str(name), [*SAID, *HEARD])
                raise ValueError(f"There is no phrase {name!r}.{hint}")

    def say(self, name: str, /, **values: object) -> str:
        return self._said[name].format(**values)

    def listed(self, name: str) -> tuple[str, ...]:
        return self._lists[name]


def _template(name: str, value: object) -> str:
    template, needed = check_type(f"The phrase {name!r}", value, str), placeholders(SAID[name])
    try:
        found = placeholders(template)
    except ValueError as error:
        raise ValueError(f"The phrase {name!r} has a stray brace: {error}.") from None
    # A confirmation must not lose its values, but a date may do without its year.
    if found - needed or (name in ("with_values", "value") and found != needed):
        raise ValueError(f"The phrase {name!r} must have the placeholders of {SAID[name]!r}.")
    return template


def _list(name: str, value: Iterable[str]) -> tuple[str, ...]:
    texts = tuple(check_list(f"The phrases {name!r}", value, str))
    if not all(text.strip() for text in texts):
        raise ValueError(f"The phrases {name!r} include a blank one. Take it out.")
    if len(texts) != _COUNTS.get(name, len(texts)):
        raise ValueError(f"The phrases {name!r} must be {_COUNTS[name]}, in order.")
    return texts
