import json
import re

import pytest

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LONG_NAME = "n" * 90
ODD = f"""
    import logging, time
    from intentrouter import Router, agent

    @agent("[bold]é[/bold]", name=":smile:")
    def marked(env, context):
        context.logger.warning("Got %s", env.payload["text"])
        return context.error(env.payload["text"])

    wide = agent("wide", name="{LONG_NAME}")(lambda env: None)
    slow = agent("slow", name="slow")(lambda env: time.sleep(0.6))
    router = Router([marked, wide, slow])
"""
APP = ("--app", "odd:router")


@pytest.fixture(autouse=True)
def odd(write):
    write("odd.py", ODD)


@pytest.mark.parametrize("command", ["agents", "send wide"])
def test_a_terminal_gets_colour_unless_no_color_is_set(on_terminal, monkeypatch, command):
    assert COLOUR.search(on_terminal(*command.split(), *APP))
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in on_terminal(*command.split(), *APP)


def test_a_table_is_folded_on_a_terminal_and_left_whole_in_a_pipe(on_terminal, cli):
    lines = COLOUR.sub("", on_terminal("agents", *APP)).splitlines()
    assert max(map(len, lines)) <= 80
    assert LONG_NAME in "".join(line.split()[0] for line in lines)
    piped = cli("agents", *APP).out
    assert LONG_NAME in piped
    assert re.search(r":smile: +\[bold\]é\[/bold\]", piped)


def test_control_characters_and_markup_stay_text(on_terminal, write):
    text = "\x1b]0;title\x07\x9b2J\u202e[red]x\nforged"
    messages = [{"intent": "[bold]é[/bold]", "payload": {"text": text}}, {"intent": "a", text: 1}]
    write("in\x1b.json", json.dumps(messages))
    shown = COLOUR.sub("", on_terminal("route", "in\x1b.json", *APP))
    shown = re.sub(r"\r[^\r]*\x1b\[K\r", "", shown)  # the progress bar, on a slow machine
    assert shown.replace("\n", "").isprintable()
    assert shown.count(r"\x1b]0;title\x07\x9b2J\u202e[red]x\nforged") >= 3
    assert "[bold]é[/bold] → :smile:" in shown


def test_a_payloads_control_characters_stay_text(shop):
    result = shop("send", "echo", "text=\x1b\x9b\u202e")
    assert result.out.replace("\n", "").isprintable()


def test_a_terminal_without_unicode_gets_ascii(process, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    lines = '{"intent": "signup"}\n{"intent": "refuse", "payload": {"why": "é"}}'
    routed = process("route", "-", "--app", "shop:make", stdin=lines).out
    assert routed.isascii()
    assert "   `- -> post  ok" in routed
    assert "\\xe9" in routed
    assert "#233;" in process("graph", *APP).out


def test_a_long_run_shows_progress_on_a_terminal_alone(on_terminal, process, write):
    write("in.jsonl", '{"intent": "slow"}\n{"intent": "wide"}\n')
    with open("out.jsonl", "w+") as out:
        shown = on_terminal("route", "--json", "in.jsonl", *APP, stdout=out)
        out.seek(0)
        assert [json.loads(line)["status"] for line in out] == ["success"] * 2
    assert "[##########----------]  50%  1 request" in shown
    assert shown.endswith("\r\x1b[K\r")
    assert process("route", "in.jsonl", *APP).err == ""
