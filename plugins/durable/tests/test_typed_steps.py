"""Answers and payloads of the application's own types."""

import os
import subprocess
import sys
from decimal import Decimal

import attrs
import pydantic
import pytest
from durable_kit import SUPPORT, CutOff, Script, code, emits

from intentrouter import make_converter


class Aliased(pydantic.BaseModel):
    total: Decimal = pydantic.Field(validation_alias="Total")


class Masked(pydantic.BaseModel):
    card: pydantic.SecretStr


@attrs.frozen
class Doubled:
    cents: int = attrs.field(converter=lambda cents: cents * 2)


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents


def answers_on_two_runs(start, step, **settings):
    def order(context):
        seen.append(context.emit_intent("pay", strategy="broadcast"))
        if len(seen) == 1:
            raise CutOff

    seen = []
    app = start(
        Script("order", order),
        Script("pay", "x", name="other", node_priority=999),
        step,
        **settings,
    )
    app.send_and_be_cut_off()
    app.send()
    assert step.calls == 1
    return seen


@pytest.mark.parametrize(
    ("output", "answer"),
    [(Aliased, Aliased(Total=Decimal("9.90"))), (set[int], {3, 1}), (dict[int, str], {1: "a"})],
)
def test_a_typed_answer_comes_back_equal(start, output, answer):
    for response in answers_on_two_runs(start, Script("pay", answer, output=output)):
        assert [response.payload, response.attempts[0].payload] == [answer] * 2


def test_the_routers_converter_writes_and_builds_answers(start):
    converter = make_converter()
    converter.register_unstructure_hook(Money, lambda money: money.cents)
    converter.register_structure_hook(Money, lambda it, _: it if type(it) is Money else Money(it))
    step = Script("pay", Money(5), output=Money)
    seen = answers_on_two_runs(start, step, router={"converter": converter})

    assert [each.payload for each in seen] == [Money(5)] * 2


@pytest.mark.parametrize("answer", [Masked(card="4242"), Doubled(1)])
def test_an_answer_that_would_come_back_changed_is_not_given_at_all(start, answer):
    seen = answers_on_two_runs(start, Script("pay", answer, output=type(answer)))

    assert [code(each) for each in seen] == ["INVALID_RESPONSE"] * 2


def test_a_request_whose_payload_would_come_back_changed_is_refused(start):
    order = Script("order", "paid", input=Masked)

    assert (code(start(order).send(payload=Masked(card="4242"))), order.calls) == (
        "VALIDATION_ERROR",
        0,
    )


def test_a_plain_dict_may_hold_what_the_agents_input_type_declares(start):
    @attrs.frozen
    class Refund:
        total: Decimal

    order = Script("order", emits("human.ask"), input=Refund)
    app = start(order)
    app.send(payload={"total": Decimal("9.90")})

    assert (app.answer(True).ok, order.payloads) == (True, [Refund(Decimal("9.90"))] * 2)


WITH_A_SET = """
import sys, attrs
from durable_kit import App, Script, code, emits

@attrs.frozen
class Tags:
    names: set[str]

tags = Tags(set("abcdefgh"))
order = Script("order", emits("tag", "human.ask", payload=tags)).agent
app = App(sys.argv[1], order, Script("tag", 1).agent)
print(code(app.send(payload=tags)), app.answer(True).ok if len(sys.argv) > 2 else "")
"""


def test_a_set_in_a_payload_is_the_same_in_every_process(tmp_path):
    def run(seed, *more):
        variables = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(SUPPORT)}
        command = [sys.executable, "-c", WITH_A_SET, tmp_path / "state.db", *more]
        return subprocess.check_output(command, env=variables, text=True).split()

    assert [run("1"), run("2", "answer")] == [["REQUEST_WAITING"], ["REQUEST_WAITING", "True"]]


def test_the_errors_of_a_gather_have_the_same_details_on_every_run(start):
    def order(context):
        attempts = context.emit_intent("pay", strategy="gather").attempts
        seen.append([dict(each.error.details) for each in attempts])
        context.emit_intent("human.ask")

    def short(context):
        return context.error("Too little.", code="SHORT", details={"by": (Decimal("1.50"),)})

    seen = []
    app = start(Script("order", order), *(Script("pay", short, name=name) for name in "ab"))
    app.send()
    app.answer(True)

    assert seen == [[{"by": ["1.50"]}] * 2] * 2
