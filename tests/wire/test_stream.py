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

    def read(self, size):
        self.given += 1
        return next(self._pieces, b"")


@pytest.fixture(params=["whole", "byte by byte"])
def read(request):
    def read(data, **limits):
        data = data.encode() if isinstance(data, str) else data
        if request.param == "whole":
            return list(read_envelopes(io.BytesIO(data), **limits))
        return list(read_envelopes(Pipe(bytes([byte]) for byte in data), **limits))

    return read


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
        (f"\ufeff{A}\n\ufeff{B}\ufeff{C}", "1:a 2:b 2:c"),
        ('{\n"intent": "a",\n"payload": [\n{},\n{"k":\n{}}\n]\n}\n' + B, "1:a 9:b"),
        ('{"intent": "a", "payload": "}\\"{\\\\"}' + B, "1:a 1:b"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_messages_are_found_in_any_layout_and_encoding(read, text, expected, encoding):
    assert outline(read(text.encode(encoding))) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"not json", "Expected a message"),
        (b"42", "Expected a message"),
        (b"]", "Expected a message"),
        (b"[INFO] started", "Expected a message"),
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
        (b'{"intent": "x"}, "payload": {"intent": "y"}}', "Stray text"),
        (b'{"intent": "x"},', "Stray text"),
        (b'{"a": 1}}', "Unknown key"),
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_one_bad_line_is_reported_and_the_others_are_read(read, line, words, newline):
    results = read(newline.join([A.encode(), line, B.encode(), C.encode()]))
    assert outline(results) == "1:a 2:!2 3:b 4:c"
    assert words in reason(results)


def test_bad_lines_in_a_row_are_each_reported(read):
    assert outline(read(f'one\n{{"two\nthree\n   {A}\n{{"five\\')) == "1:!1 2:!2 3:!3 4:a 5:!5"


@pytest.mark.parametrize("fault", ['"k": "open,', '"k": 1,,', '"k": ],', '"k": NaN,'])
def test_a_broken_pretty_message_gives_one_error_and_none_of_its_parts(read, fault):
    broken = f'{{\n  "intent": "x",\n  {fault}\n  "payload": [\n    {B}\n  ]\n}}'
    assert outline(read(f"{A}\n{broken}\n{C}")) == "1:a 2:!4 9:c"
    indented = f"{A},\n{broken},\n{C}".replace("\n", "\n  ")
    assert outline(read(f"[\n  {indented}\n]")) == "2:a 3:!5 10:c"


@pytest.mark.parametrize(
    ("text", "expected", "words"),
    [
        (f"[{A},\n{B},\n]", "1:a 2:b 2:!2", "trailing comma"),
        (f"[{A}\n{B},{C}]", "1:a 2:!2 2:b 2:c", "comma is missing"),
        (f"\n[{A},\n{B}", "2:a 3:b 2:!2", "never closed"),
        (f"[{A}, null, {B}]", "1:a 1:!1 1:b", "Expected a message"),
        (f"[{A}, [1], {B}]", "1:a 1:!1 1:b", "not an array"),
        (f'[{A}, {{"intent": 1}}, {B}]', "1:a 1:!1 1:b", "not a number"),
        (f'[{A},\n {{"intent": "x",\n {B}]', "1:a 2:!2 3:b", "breaks off"),
        ('[{\n  "intent": "x\n}, {\n  "intent": "a"\n}]', "1:!2 3:a", "breaks off"),
    ],
)
def test_a_fault_in_an_array_costs_no_other_item(read, text, expected, words):
    results = read(text)
    assert outline(results) == expected
    assert words in reason(results)


def test_broken_utf_16_costs_only_its_own_line(read):
    data = f'{A}\n{{"intent": "\ud800"}}\n{B}\n'.encode("utf-16", "surrogatepass")
    assert outline(read(data + b"{")) == "1:a 2:!2 3:b 4:!4"


def test_utf_32_is_refused_once(read):
    assert "UTF-32" in reason(read(f"{A}\n{B}\n".encode("utf-32")))


def test_the_size_limit_is_on_each_message(read):
    text = f"[{A}, {B}]\n{C}{' ' * 100}"
    assert outline(read(text, max_bytes=len(A))) == "1:a 1:b 2:c"
    assert outline(read(f"{A}\n{B}", max_bytes=len(A) - 1)) == "1:!1 2:!2"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("[" * 100_000, "max_nesting"),
        ("[" * 100_000 + "]" * 100_000, "max_nesting"),
        ('{"a":' * 100_000, "max_nesting"),
        ('{"intent": "x", "payload": ' + "9" * 100_000 + "}", "too long"),
    ],
    ids=["open arrays", "closed arrays", "objects", "digits"],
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_each_line_is_answered_before_the_next_is_read(encoding):
    lines = [A, "nonsense", '{"intent": "x', '{"intent": 1}', B]
    pipe = Pipe(f"{line}\n".encode(encoding) for line in lines)
    assert [pipe.given for _ in read_envelopes(pipe)] == [1, 2, 3, 4, 5]


@pytest.fixture
def peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_an_oversize_line_is_refused_without_being_held(peak_memory):
    middle = itertools.repeat(b"x" * 50_000, 400)
    pipe = Pipe(itertools.chain([b'{"payload": "'], middle, [f'"}}\n{A}'.encode()]))
    results = list(read_envelopes(pipe, max_bytes=2_000_000))
    assert outline(results) == "1:!1 2:a"
    assert "max_bytes" in reason(results)
    assert peak_memory() < 2_500_000


@pytest.mark.parametrize(("start", "joint", "end"), [("", "\n", ""), ("[", ",", "]"), ("", "", "")])
def test_a_long_file_is_read_in_flat_memory(peak_memory, start, joint, end):
    message = json.dumps({"intent": "a", "payload": "x" * 5000})
    middle = itertools.repeat(f"{joint}{message}".encode(), 1000)
    pipe = Pipe(itertools.chain([f"{start}{message}".encode()], middle, [end.encode()]))
    assert sum(envelope.intent == "a" for _, envelope in read_envelopes(pipe)) == 1001
    assert peak_memory() < 500_000
