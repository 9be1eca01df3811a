import io
import itertools
import json
import tracemalloc

import pytest

from intentrouter import WireError
from intentrouter.wire._stream import read_envelopes

A, B, C = (json.dumps({"intent": name, "payload": {"items": [{"n": 1}]}}) for name in "abc")


class Pipe(io.RawIOBase):
    """Gives one piece to each read, and counts those given."""

    def __init__(self, pieces):
        self._pieces = iter(pieces)
        self.given = 0

    def readable(self):
        return True

    def readinto(self, buffer):
        self.given += 1
        piece = next(self._pieces, b"")
        buffer[: len(piece)] = piece
        return len(piece)


def read(data, **limits):
    data = data.encode() if isinstance(data, str) else data
    return list(read_envelopes(io.BytesIO(data), **limits))


def outline(results):
    """As in "1:a 2:!3": the line, then the intent or the line of the fault."""
    return " ".join(
        f"{line}:!{result.line}" if isinstance(result, WireError) else f"{line}:{result.intent}"
        for line, result in results
    )


def reason(results):
    (error,) = (result for _, result in results if isinstance(result, WireError))
    return error.reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        (" []\n", ""),
        (f"{A}\n{B}\n", "1:a 2:b"),
        (f"\r\n{A}  \r\n\r\n  {B}", "2:a 4:b"),
        (f"{A}{B} {C}\n", "1:a 1:b 1:c"),
        (f"[{A},{B}]", "1:a 1:b"),
        (f"[\n  {A},\n  {B}\n]\n[{C}]", "2:a 3:b 5:c"),
        (f"\ufeff[\r\n{A},\r\n\r\n{B}\r\n]", "2:a 4:b"),
        (f"[{A},\n{B}]", "1:a 2:b"),
        (f'{A}\n{{"intent": "b",\n\n "payload": 1}}\n{C}', "1:a 2:b 5:c"),
        (f"\ufeff{A}\n\ufeff{B}\ufeff{C}", "1:a 2:b 2:c"),
        ('{\n"intent": "a",\n"payload": [\n{},\n{"k":\n{}}\n]\n}\n' + B, "1:a 9:b"),
        ('{"intent": "a", "payload": "}\\"{\\\\"}' + B, "1:a 1:b"),
    ],
)
def test_messages_are_found_in_any_layout(text, expected):
    assert outline(read(text)) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"not json", "expected a message"),
        (b"42", "expected a message"),
        (b"]", "expected a message"),
        (b"[INFO] started", "not valid JSON"),
        (b'{"intent": "x",}', "trailing comma"),
        (b'{"intent": "x", "intent": "y"}', "duplicate"),
        (b'{"intent": "x", "paylod": 1}', "Did you mean"),
        (b'{"intent": "x", "payload": "caf\xe9"}', "UTF-8"),
        (b'{"intent": "x', "breaks off"),
        (b'{"intent": "x"', "breaks off"),
        (b'{"intent": "x",', "breaks off"),
        (b'{"intent": "x", "payload":', "breaks off"),
        (b'{"intent": "x", "payload": [', "breaks off"),
        (b'{"intent": "x", "payload": [1}}', "not valid JSON"),
        (b'{"intent": "x"}, "payload": {"intent": "y"}}', "no other text"),
        (b'{"intent": "x"},', "no other text"),
        (b'{"a": 1}}', "no other text"),
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_one_bad_line_is_reported_and_the_others_are_read(line, words, newline):
    results = read(newline.join([A.encode(), line, B.encode(), C.encode()]))
    assert outline(results) == "1:a 2:!2 3:b 4:c"
    assert words in reason(results)


def test_bad_lines_in_a_row_are_each_reported():
    assert outline(read(f'one\n{{"two\n{{"three\n\n{A}\n{{"six\\')) == "1:!1 2:!2 3:!3 5:a 6:!6"


@pytest.mark.parametrize("fault", ['"k": "open,', '"k": 1,,', '"k": ],', "// note"])
def test_nothing_is_taken_from_broken_json_that_spans_lines(fault):
    broken = f'{{\n  "intent": "x",\n  {fault}\n  "payload": [\n{B}\n  ]\n}}'
    results = read(f"{A}\n{broken}\n{C}")
    assert outline(results) == "1:a 2:!4"
    assert "nothing from line 2 on" in reason(results)


@pytest.mark.parametrize(
    ("text", "expected", "words"),
    [
        (f"[{A},\n{B},\n]", "1:!2", "trailing comma"),
        (f"[{A}\n{B},{C}]", "1:!2", "expecting ','"),
        (f"\n[{A},\n{B}", "2:!3", "breaks off"),
    ],
)
def test_nothing_is_taken_from_a_broken_array(text, expected, words):
    results = read(text)
    assert outline(results) == expected
    assert words in reason(results)


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ("null", "not null"),
        ("[1]", "not an array"),
        ('{"intent": 1}', "not a number"),
        ('{"intent": "x", "payload": NaN}', "no NaN"),
        ('{"intent": "x", "intent": "y"}', "duplicate"),
    ],
)
def test_an_item_that_is_no_envelope_costs_no_other_item(item, words):
    results = read(f"[\n  {A},\n  {item},\n  {B}\n]")
    assert outline(results) == "2:a 3:!3 4:b"
    assert words in reason(results)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_refused_once(encoding):
    assert "Save it as UTF-8" in reason(read(f"{A}\n{B}\n".encode(encoding)))


def test_the_size_limit_is_on_each_line_and_on_json_that_spans_lines():
    assert outline(read(f"{A}\r\n{B}\n{C}", max_bytes=len(A))) == "1:a 2:b 3:c"
    assert outline(read(f"{A}\n{B}", max_bytes=len(A) - 1)) == "1:!1 2:!2"
    assert outline(read(f"{' ' * 200}{A}\n{B}", max_bytes=len(A))) == "1:!1 2:b"
    assert "max_bytes" in reason(read(f"[\n{A},\n{B}\n]", max_bytes=len(A) + 10))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("[" * 100_000 + "]" * 100_000, "max_nesting"),
        ('{"a":' * 100_000, "max_nesting"),
        ('{"intent": "x", "payload": ' + "9" * 100_000 + "}", "too long"),
    ],
    ids=["arrays", "objects", "digits"],
)
def test_an_absurd_line_gives_one_error(line, words):
    results = list(read_envelopes(io.BytesIO(f"{line}\n{A}\n{B}".encode())))
    assert outline(results) == "1:!1 2:a 3:b"
    assert words in reason(results)


@pytest.mark.parametrize("payload", ['\\"' * 100_000, [{"a": "b"}] * 30_000], ids=["text", "list"])
def test_a_message_may_be_longer_than_a_read(payload):
    line = json.dumps({"intent": "a", "payload": payload})
    results = read_envelopes(io.BytesIO(f"{line}\n{line}".encode()))
    assert [envelope.payload for _, envelope in results] == [payload] * 2


def test_each_line_is_answered_before_the_next_is_read():
    lines = [A, "nonsense", '{"intent": "x",}', '{"intent": 1}', B]
    pipe = Pipe(f"{line}\n".encode() for line in lines)
    assert [pipe.given for _ in read_envelopes(io.BufferedReader(pipe))] == [1, 2, 3, 4, 5]


def test_a_line_that_was_cut_off_holds_back_no_message():
    pipe = Pipe(f"{line}\n".encode() for line in ['{"intent": "x",', A, B])
    assert [pipe.given for _ in read_envelopes(io.BufferedReader(pipe))] == [2, 2, 3]


@pytest.fixture
def peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_an_oversize_line_is_refused_without_being_held(peak_memory):
    middle = itertools.repeat(b"x" * 5000, 4000)
    pipe = Pipe(itertools.chain([b'{"payload": "'], middle, [f'"}}\n{A}'.encode()]))
    results = list(read_envelopes(io.BufferedReader(pipe), max_bytes=500_000))
    assert outline(results) == "1:!1 2:a"
    assert "max_bytes" in reason(results)
    assert peak_memory() < 2_500_000


def test_json_lines_are_read_in_flat_memory(peak_memory):
    line = json.dumps({"intent": "a", "payload": "x" * 5000}).encode() + b"\n"
    pipe = io.BufferedReader(Pipe(itertools.repeat(line, 1000)))
    assert sum(envelope.intent == "a" for _, envelope in read_envelopes(pipe)) == 1000
    assert peak_memory() < 500_000
