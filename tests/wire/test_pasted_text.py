"""JSON as webhooks send it and as people paste it."""

import io

import pytest

from intentrouter import WireError, wire
from intentrouter.wire._stream import read_envelopes

GOOD = '{"intent": "a"}'


def with_payload(text):
    return f'{{"intent": "a",\n"payload":\n{text}}}'


def read(text):
    outcomes = [outcome for _, outcome in read_envelopes(io.BytesIO(text.encode()))]
    errors = [each for each in outcomes if isinstance(each, WireError)]
    return len(outcomes) - len(errors), errors


@pytest.mark.parametrize(
    ("payload", "loaded"),
    [
        ('{"url": "a", "id": 1, "url": "a"}', {"url": "a", "id": 1}),
        ('{"k": {"a": 1, "b": [null]}, "k": {"b": [null], "a": 1}}', {"k": {"a": 1, "b": [None]}}),
    ],
)
def test_a_key_repeated_with_the_same_value_is_read(payload, loaded):
    assert wire.load_envelope(with_payload(payload)).payload == loaded


@pytest.mark.parametrize("values", [("1", "2"), ("1", "true"), ("[0]", "[false]"), ("1", "1.0")])
def test_a_key_repeated_with_another_value_is_the_one_that_is_named(values):
    payload = '{{"same": [1], "same": [1], "k": {},\n"k": {}}}'.format(*values)
    with pytest.raises(WireError, match="'k' is a duplicate") as caught:
        wire.load_envelope(with_payload(payload))
    assert caught.value.line == 4


def test_a_harmless_repeat_hides_no_later_fault():
    with pytest.raises(WireError, match="no NaN"):
        wire.load_envelope(with_payload('{"k": 1, "k": 1, "n": NaN}'))


PASTED = [
    (f"// a request\n{GOOD}", 1, "no comments"),
    (f"# a request\n{GOOD}", 1, "no comments"),
    (f"{GOOD} // a request", 1, "no comments"),
    ('{\n  "intent": "a", // it\'s "this" one\n  "payload": 1\n}', 2, "no comments"),
    ('{\n  "intent": /* which */ "a"\n}', 2, "no comments"),
    (f"```json\n{GOOD}\n```", 1, "Markdown code fence"),
    (f"~~~\r\n{GOOD}\r\n~~~\r\n", 1, "Markdown code fence"),
    ('{"intent":\u00a0"a"}', 1, "no-break space (U+00A0)"),
    ('{\n  \u201cintent\u201d: "a"\n}', 2, "straight quote"),
    (f"\u200b{GOOD}", 1, "invisible zero width space"),
]


@pytest.mark.parametrize(("text", "line", "cause"), PASTED)
def test_what_was_pasted_in_with_the_json_is_named_as_the_cause(text, line, cause):
    with pytest.raises(WireError) as caught:
        wire.load_envelope(text)
    for error in (caught.value, read(text)[1][0]):
        assert (error.line, cause in error.reason) == (line, True)


def test_the_same_marks_inside_a_string_are_text():
    text = "// # ``` \u00a0 \u201c"
    assert wire.load_envelope(with_payload(f'"{text}"')).payload == text


@pytest.mark.parametrize(
    "event", ['{"action": "opened"}', '{"version": "7", "id": 1}', '{"payload": 1}', "{}"]
)
def test_a_bare_event_in_a_file_gets_a_hint_at_send(event):
    routed, (error,) = read(f"{event}\n{GOOD}\n")
    assert (routed, "intentrouter send INTENT @file" in error.reason) == (1, True)


def test_an_envelope_with_a_slip_is_not_taken_for_a_bare_event():
    _, (error,) = read('{"Intent": "a", "action": 1}')
    assert "send" not in error.reason
