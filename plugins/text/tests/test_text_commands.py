import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import entry_points

import pytest
from click.testing import CliRunner

from intentrouter import Router
from intentrouter_text import TextError

commands = entry_points(group="intentrouter.commands")["text"].load()

ROWS = [("where is my café", "order.track"), ("cancel, please", "order.cancel"), ("hi", None)]
LINES = "".join(json.dumps({"text": text, "intent": intent}) + "\n" for text, intent in ROWS)
CSV = 'text,intent\nwhere is my café,order.track\n"cancel, please",order.cancel\nhi,\n'
SPAN_TOO_LONG = b'{"text": "hi", "intent": "a", "slots": [{"name": "x", "start": 0, "end": 9}]}'
SEMICOLONS = "Intent;id;TEXT\norder.track;1;where is my café\norder.cancel;2;cancel, please\n;3;hi"


@pytest.fixture
def text(tmp_path, monkeypatch, examples):
    """Runs `intentrouter text` beside a config, and gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    (tmp_path / "examples.json").write_text(json.dumps(examples))
    config = (
        '[router]\nplugins = ["text"]\n[plugins.text]\nmodel = false\nexamples = "examples.json"'
    )
    (tmp_path / "intentrouter.toml").write_text(config)

    def run(*words):
        with Router.from_config("intentrouter.toml") as router:
            result = CliRunner().invoke(commands, words, obj=lambda: router)
        if isinstance(result.exception, TextError):  # the program shows it, with status 2
            return 2, result.stdout, str(result.exception)
        return result.exit_code, result.stdout, result.stderr

    return run


def test_try_shows_the_scores_the_nearest_examples_and_the_threshold(text):
    status, out, _ = text("try", "where is", "my parcel")
    data = json.loads(text("try", "where is my parcel", "--json")[1])
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert (status, data["intent"]) == (0, "order.track")
    assert lines[:2] == ["Intent order.track", f"Threshold {data['threshold']:.3f}"]
    assert f"{data['candidates'][0]['score']:.3f} order.track" in lines
    assert "1.000 where is my parcel order.track" in lines
    assert text("try", "where is the parcel", "--threshold", "0.99")[0] == 1


def test_try_reads_its_text_the_same_under_an_ascii_locale(text, tmp_path):
    (tmp_path / "said.csv").write_bytes(CSV.encode())
    undecoded = "café".encode().decode("ascii", "surrogateescape")
    options = "--examples", "said.csv", "--json"
    assert text("try", undecoded, *options) == text("try", "café", *options)


def test_an_option_chooses_the_model(text, model):
    words = "try", "locked out, credentials rejected", "--json"
    assert json.loads(text(*words, "--model", model)[1])["intent"] == "account.password"
    assert json.loads(text(*words)[1])["intent"] is None


def test_a_persons_text_stays_text(text, tmp_path):
    (tmp_path / "odd.json").write_text(json.dumps({"a": ["[bold]hi\x1b[2J\n:smile:"]}))
    assert r"[bold]hi\x1b[2J\n:smile:" in text("try", "hi", "--examples", "odd.json")[1]


def test_evaluate_counts_accuracy_refusals_and_confusions(text, tmp_path):
    (tmp_path / "said.csv").write_text(
        "text,intent\nwhere is my parcel,order.track\ncancel my order,order.track\n"
        "reset my login,account.pasword\nzzz,\ncancel my order,\n"
    )
    status, out, _ = text("evaluate", "said.csv")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert lines[:5] == [
        "Accuracy 33.3% 1 of 3",
        "Accepted and right 33.3% 1 of 3",
        "Accepted and wrong 66.7% 2 of 3",
        "Refused 0.0% 0 of 3",
        "Out of scope refused 50.0% 1 of 2",
    ]
    assert "1 order.track order.cancel cancel my order" in lines
    assert lines[-1].endswith("count as wrong. Did you mean 'account.password'?")


def test_evaluate_with_no_file_leaves_each_example_out(text):
    report = json.loads(text("evaluate", "--json")[1])
    assert report["inScope"] == 9
    assert 0 < report["bestIsRight"] < 9  # each would be right if it were left in


def test_evaluate_shows_its_progress_on_a_terminal(text, tmp_path):
    (tmp_path / "said.jsonl").write_text(LINES)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "intentrouter", "text", "evaluate", "said.jsonl", "--json"]
    env, shown = {**os.environ, "TERM": "xterm"}, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.loads(process.stdout.read())["inScope"] == 2
    assert b"Classifying" in shown
    assert b"100%" in shown


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("said.jsonl", LINES.encode()),
        ("said.JSONL", ("\n" + LINES).replace("\n", "\r\n").encode("utf-16")),
        ("said.json", f"[{','.join(LINES.splitlines())}]".encode("utf-8-sig")),
        ("said.csv", CSV.encode()),
        ("said.csv", CSV.replace("text,intent", "text,category").encode()),
        ("said.csv", CSV.replace("text,intent", "Sentence,Label").encode()),
        ("said.csv", CSV.replace("text,intent", "Utterances,Intent name").encode()),
        ("said.jsonl", LINES.replace('"intent"', '"label": 3, "label_text"').encode()),
        ("said.json", f'{{"version": 1, "data": [{",".join(LINES.splitlines())}]}}'.encode()),
        ("said.json", json.dumps({"train": ROWS}).encode()),
        ("said.yaml", "".join(f"- {line}\n" for line in LINES.splitlines()).encode()),
        ("said.csv", f"Our texts,\n,\n{CSV},\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("said.csv", f"sep=;\n{SEMICOLONS}".encode()),
        ("said.tsv", SEMICOLONS.replace(";", "\t").encode("utf-16")),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(text, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    nearest = json.loads(text("try", "x", "--examples", name, "--json")[1])["nearest"]
    assert {(each["text"], each["intent"]) for each in nearest} == set(ROWS)


RASA_YAML = """\
version: "3.1"
nlu:
- intent: book
  examples: |
    - fly to [Rome](city)
    - fly to [NYC](city:New York) now
    - a seat from [Oslo]{"entity": "city", "role": "origin"}
- synonym: New York
  examples: |
    - Big Apple
- intent: faq/agree
  examples:
  - text: yes
    metadata: {mood: good}
responses:
  utter_hi:
  - text: Hello!
"""
RASA_JSON = {
    "rasa_nlu_data": {
        "entity_synonyms": [{"value": "New York", "synonyms": ["Big Apple"]}],
        "common_examples": [
            {"text": "yes", "intent": "faq/agree", "entities": []},
            *(
                {"text": text, "intent": "book", "entities": [{"entity": "city", **where}]}
                for text, where in {
                    "fly to Rome": {"start": 7, "end": 11},
                    "fly to NYC now": {"start": 7, "end": 10, "value": "New York"},
                    "a seat from Oslo": {"start": 12, "end": 16, "role": "origin"},
                }.items()
            ),
        ],
    }
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nlu.yml", RASA_YAML.encode()),
        ("nlu.yml", RASA_YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("nlu.json", json.dumps(RASA_JSON).encode()),
    ],
    ids=["yaml", "yaml from Windows", "json"],
)
def test_rasas_files_are_read_with_their_marked_values(text, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    data = json.loads(text("try", "fly to Bonn", "--examples", name, "--json")[1])
    assert data["arguments"] == {"city": "Bonn"}
    assert {each["text"]: each["intent"] for each in data["nearest"]} == {
        "fly to Rome": "book",
        "fly to NYC now": "book",
        "a seat from Oslo": "book",
        "yes": "faq/agree",
    }
    assert ["origin", "Bonn"] in map(
        str.split, text("try", "a seat from Bonn", "--examples", name)[1].splitlines()
    )


def test_evaluate_scores_the_values_that_a_file_marks(text, tmp_path):
    (tmp_path / "nlu.yml").write_text(RASA_YAML)
    (tmp_path / "said.toml").write_text('book = ["fly to [Bonn](city)", "[fly](how) to Bern"]')
    words = "evaluate", "said.toml", "--examples", "nlu.yml"
    scores = json.loads(text(*words, "--json")[1])["arguments"]
    assert (scores["right"], scores["found"], scores["marked"], scores["f1"]) == (1, 2, 2, 0.5)
    lines = [" ".join(line.split()) for line in text(*words)[1].splitlines()]
    assert {"F1 of the arguments 50.0%", "city 66.7% 1 2 1", "how 0.0% 0 0 1"} <= set(lines)


def with_offsets(tmp_path, said, start, end, value):
    entity = {"entity": "city", "start": start, "end": end, "value": value}
    row = {"text": said, "intent": "book", "entities": [entity]}
    (tmp_path / "said.jsonl").write_text(json.dumps(row))
    return "try", said, "--examples", "said.jsonl", "--json"


@pytest.mark.parametrize(
    ("said", "start", "end", "value"),
    [
        ("fly  to Rome now", 7, 11, None),
        ("Zoe\u0308 to Rome now", 7, 11, "Roma"),
        ("🙂 to Rome now", 6, 10, None),
        ("fly to Rome now", 7, 10, "Rome"),
        ("please fly to Rome", 7, 10, "Rome"),
        ("我要飞往北京", 3, 5, "北京"),
    ],
    ids=["a space more", "decomposed", "in UTF-16", "end included", "a word more", "Chinese"],
)
def test_offsets_that_have_shifted_are_refused(text, tmp_path, said, start, end, value):
    status, _, err = text(*with_offsets(tmp_path, said, start, end, value))
    assert status == 2
    assert f"Line 1: 'city' at {start} to {end} is {said[start:end]!r}" in err


@pytest.mark.parametrize(
    ("said", "start", "end", "value"),
    [
        ("fly toRome now", 6, 10, None),
        ("fly to New York City", 7, 20, "New York"),
        ("ein Rückromflug", 8, 11, "Rom"),
        ("我要飞往北京去", 4, 6, None),
    ],
)
def test_offsets_that_fit_may_cut_a_word_or_have_a_synonym(text, tmp_path, said, start, end, value):
    found = json.loads(text(*with_offsets(tmp_path, said, start, end, value))[1])["arguments"]
    assert said[start:end] in found["city"]


def test_a_quoted_text_may_have_several_lines(text, tmp_path):
    (tmp_path / "said.csv").write_text('text,intent\n"Hello,\nwell, where is it",a\n')
    nearest = json.loads(text("try", "x", "--examples", "said.csv", "--json")[1])["nearest"]
    assert [each["text"] for each in nearest] == ["Hello,\nwell, where is it"]


def test_toml_may_leave_dotted_names_unquoted(text, tmp_path):
    (tmp_path / "said.toml").write_text('order.track = ["where"]\n"order.cancel" = ["stop"]')
    nearest = json.loads(text("try", "where", "--examples", "said.toml", "--json")[1])["nearest"]
    assert [each["intent"] for each in nearest] == ["order.track", "order.cancel"]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("said.txt", b"hi", "must end in one of .jsonl"),
        ("said.csv", CSV.encode("cp1252"), "Save it as UTF-8"),
        ("said.csv", b"Ours\nsaid;meant\nhi;a", "Its columns are 'said', 'meant'"),
        ("said.csv", b"text,intent,Text\nhi,a,ho", "'text' is there twice"),
        ("said.tsv", b'text\tintent\n"hi\ta\nho\tb\n5"\tc', "Line 2 opens a quote .* line 4"),
        ("said.csv", b'text,intent\n"hi,a\nho,b\n5",c', "Line 2 opens a quote .* line 4"),
        ("said.tsv", b'text\tintent\n"hi" you\ta', "Line 2: .* must be in quotes itself"),
        ("said.csv", b"intent,text\na,hi\n,ho\nb,bye\n,ciao", "Line 3 .* merged cells"),
        ("said.csv", b"intent,text\na,1\n,2\nb,3\n,4\nc,5\na,6\n,7", "merged cells"),
        ("said.csv", b"intent,text\na,hi\n,ho\n,hey", "Line 3 .* merged cells"),
        ("said.json", b'{"train": [["hi", "a"]], "test": [["ho", "a"]]}', "'train', 'test'"),
        ("said.json", b'{"version": 3, "rows": []}', "keys are 'version', 'rows'"),
        ("said.json", b'{"rows": [{"said": "hi"}]}', "'rows', item 1 .* keys are 'said'"),
        ("said.jsonl", SPAN_TOO_LONG, "Line 1: 'x' at 0 to 9 leaves the text"),
        ("nlu.yml", b"nlu: [", "not valid YAML"),
        ("nlu.yml", b"a: &x [hi]\nb: *x", "Line 2 has an alias"),
        ("nlu.yml", b"a: [hi]\na: [ho]", "given twice"),
        ("nlu.yml", b"nlu:\n- intent: a\n  examples: |\n    hi", "Start its line with '- '"),
        ("nlu.yml", b"nlu:\n- intent: a\n  examples: '- [hi]{x}'", "must be JSON"),
        ("nlu.yml", b"- " * 5000, "nested too deeply"),
        ("nlu.yml", b" " * (2**20 + 1), "larger than 1 MiB"),
        ("said.csv", b"text,intent\nhi,a\nwell, hi,a", "Line 3 has 3 cells"),
        ("said.csv", b"text,intent\nhi", "Line 2 has 1 cell"),
        ("said.csv", b'text,intent\n"hi,a\nho,b', "Check its quotes"),
        ("said.csv", b"text,intent\n,a", "Line 2 has no text"),
        ("said.csv", b"text,intent\n", "has no texts"),
        ("said.csv", b"text,intent\nhi,my intent", "white space"),
        ("said.jsonl", b'{"text": "hi", "intent": "a"}\n{', "Line 2 is not JSON"),
        ("said.jsonl", b'{"text": "hi", "kind": "a"}', "Its keys are 'text', 'kind'"),
        ("said.jsonl", b'{"text": "hi", "intent": 3}', "a string as its intent"),
        ("said.json", b'{"a": ["hi"], "a": ["ho"]}', "given twice"),
        ("said.json", b"\n", "has no texts"),
        ("said.json", b"// ours\n{}", "not valid JSON. Expecting value: line 1"),
        ("said.toml", b"a: [hi]", "not valid TOML"),
        ("said.json", b"[" * 100_000, "nested too deeply"),
        ("said.json", b" " * (16 * 2**20 + 1), "larger than 16 MiB"),
        ("said.toml", b'a = "hi"', "must be a list, not a string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(text, tmp_path, name, content, says):
    (tmp_path / name).write_bytes(content)
    status, out, err = text("evaluate", "--examples", name)
    assert (status, out) == (2, "")
    assert name in err
    assert re.search(says, " ".join(err.split()))


def test_a_router_with_no_examples_says_where_to_give_them(text, tmp_path):
    (tmp_path / "intentrouter.toml").write_text("[router]\nplugins = []")
    status, _, err = text("try", "hello")
    assert status == 2
    assert "--examples" in err
