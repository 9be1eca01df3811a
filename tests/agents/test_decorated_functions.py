"""Functions under `@agent` with other decorators, or with several `@agent` lines."""

import functools
from unittest import mock

import pytest

from intentrouter import AgentContext, Router, agent


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def supplying(function):
    @functools.wraps(function)
    def wrapper(env):
        return function(env, "db")

    return wrapper


def appending(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, "db", **kwargs))


def by_keyword(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, db="db", **kwargs))


class Supplier:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, env):
        return self.__wrapped__(env, "db")


def answer(function):
    with Router([agent("x", name="culprit")(function)]) as router:
        return router.send("x")


@pytest.mark.parametrize(
    "decorator",
    [
        supplying,
        Supplier,
        lambda function: passing_on(supplying(function)),
        lambda function: supplying(passing_on(function)),
    ],
)
def test_a_decorator_may_supply_the_second_argument(decorator):
    runs = []
    lookup = agent("x", name="lookup")(decorator(lambda env, db: runs.append(db)))
    with Router([lookup]) as router:
        assert [router.send("x").ok for _ in range(2)] == [True, True]
    assert runs == ["db", "db"]


@pytest.mark.parametrize("decorator", [appending, by_keyword])
def test_a_decorator_may_supply_an_argument_after_the_context(decorator):
    context, db = answer(decorator(lambda env, context, db: (context, db))).unwrap()
    assert (type(context), db) == (AgentContext, "db")


@pytest.mark.parametrize("decorator", [appending, by_keyword, passing_on, mock.patch("os.getcwd")])
def test_a_wrapper_that_hides_who_gives_the_second_argument_is_refused(decorator):
    with pytest.raises(TypeError, match=r"'db'.*name that parameter `context`.*take \(env\)"):
        answer(decorator(lambda env, db: db))


def test_a_decorator_may_supply_a_keyword():
    assert answer(by_keyword(lambda env, *, db: db)).unwrap() == "db"


def test_a_wrapper_may_take_the_context_for_itself():
    def guarded(function):
        return functools.wraps(function)(lambda env, context: [type(context), function(env)])

    assert answer(guarded(lambda env: 1)).unwrap() == [AgentContext, 1]


def test_the_context_passes_through_a_decorator_by_its_name_or_its_type():
    class Service:
        @passing_on
        def method(self, env, call: AgentContext):
            return call

    plain = passing_on(lambda env, ctx: ctx)
    for function in (plain, functools.partial(plain), Service().method):
        assert isinstance(answer(function).unwrap(), AgentContext)


def test_a_type_error_of_the_functions_own_does_not_run_it_again():
    runs = []

    @passing_on
    def recurse(env, context):
        runs.append(env)
        recurse(env, context, "one too many")

    assert (answer(recurse).error.code, len(runs)) == ("INTERNAL_AGENT_ERROR", 1)


def test_a_decorator_may_run_a_generator_to_its_end():
    def listed(function):
        return functools.wraps(function)(lambda env: list(function(env)))

    assert answer(listed(lambda env: (yield 1))).unwrap() == [1]


def test_stacked_lines_make_one_agent_with_each_lines_types_and_settings():
    @agent("a", input=int, timeout=30)
    @agent("b", name="both", timeout=30)
    @passing_on
    @agent("c", input=str, node_priority=7)
    def welcome(env, context):
        """Says hi."""
        return env.payload

    with Router([welcome]) as router:
        assert [router.send(intent, 1).ok for intent in "abc"] == [True, True, False]
        assert router.send("c", "text").metadata.agent == "both"
    definition = welcome.definition
    assert (definition.timeout, definition.node_priority) == (30, 7)
    assert definition.description == "Says hi."


def test_stacked_lines_that_disagree_are_refused():
    with pytest.raises(TypeError, match="two values of feature="):

        @agent("a", feature="basic")
        @agent("b", feature="pro")
        def both(env): ...


def test_an_agent_that_is_reused_as_a_function_keeps_its_intents_to_itself():
    first = agent("a", name="first")(lambda env: 1)
    second = agent("b", name="second")(first)
    assert [each.intent for each in second.definition.capabilities] == ["b"]


@pytest.mark.parametrize("decorator", [passing_on, functools.cache])
def test_a_decorator_above_the_agent_line_is_named_as_the_cause(decorator):
    with pytest.raises(TypeError, match="Put @agent above it"):
        Router([decorator(agent("a", name="hidden")(lambda env: 1))])
