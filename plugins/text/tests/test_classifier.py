import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from intentrouter_text import Classifier, TextError

DATA = Path(os.environ.get("SAMPLE_DATA", ""), "intents")
SNIPS = DATA.parent / "arguments" / "snips"


def test_the_model_matches_meaning_where_no_word_is_shared(model, examples):
    classifier = Classifier(examples, model)
    result = classifier.classify("locked out, credentials rejected")
    assert result.intent == result.candidates[0].intent == "account.password"
    assert classifier.classify("how tall are giraffes").intent is None


def test_wording_alone_forgives_case_and_slips(examples):
    classifier = Classifier(examples, model=None)
    assert classifier.classify("WHERE is my parcell?!").intent == "order.track"
    assert classifier.classify("zzz qqq").intent is None


def test_candidates_are_the_best_five_in_order():
    examples = {f"n{n}": [f"{'alpha ' * n} word{n}"] for n in range(8)}
    scores = [each.score for each in Classifier(examples, None).classify("alpha").candidates]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
    assert 0 <= scores[-1] <= scores[0] <= 1


def test_an_intents_name_is_an_example_too():
    classifier = Classifier({"bill.resendInvoice@2.0": ["again"], "other": ["hello"]}, None)
    assert classifier.classify("resend invoice").intent == "bill.resendInvoice@2.0"


def test_the_order_of_the_examples_changes_no_score(examples):
    backwards = {intent: texts[::-1] for intent, texts in reversed(examples.items())}
    one, other = (Classifier(each, None).classify("my order") for each in (examples, backwards))
    assert one == other


def test_out_of_scope_texts_and_a_threshold_refuse_more(examples):
    text = "cancel my dentist appointment"
    assert Classifier(examples, None).classify(text).intent == "order.cancel"
    taught = Classifier(examples, None, out_of_scope=["cancel the dentist appointment"])
    assert taught.classify(text).intent is None
    assert taught.classify("cancel my order").intent == "order.cancel"
    strict = Classifier(examples, None, threshold=0.9).classify(text)
    assert (strict.intent, strict.candidates[0].intent) == (None, "order.cancel")


def test_a_single_intent_can_still_refuse(model):
    classifier = Classifier({"greet": ["hello there"]}, model)
    assert [classifier.classify(t).intent for t in ("hello", "tax law")] == ["greet", None]


def test_a_text_left_out_is_not_judged_by_itself():
    examples = {"a": ["red apple", "red apples", "xylophone"], "b": ["blue sky", "blue skies"]}
    verdicts = {text: got.intent for text, _, got in Classifier(examples, None).leave_one_out()}
    assert (verdicts["red apple"], verdicts["blue sky"], verdicts["xylophone"]) == ("a", "b", None)


@pytest.mark.parametrize("text", ["", " \n", "?!", "\ud800", "\0", "🙂", "注文"])
def test_a_text_with_no_known_word_is_refused(model, examples, text):
    assert Classifier(examples, model).classify(text).intent is None


@pytest.mark.parametrize("with_model", [True, False])
def test_texts_that_the_model_cannot_read_are_told_apart_by_their_wording(model, with_model):
    examples = {"confirm": ["yes", "👍", "ตกลง"], "deny": ["no", "❌"]}
    classify = Classifier(examples, model if with_model else None).classify
    assert [classify(text).intent for text in ("👍", "ตกลง", "❌")] == ["confirm"] * 2 + ["deny"]
    assert [classify(text).intent for text in ("👎", "👎!", "ไม่")] == [None] * 3


def test_only_the_start_of_a_long_text_is_read(model, examples):
    classifier = Classifier(examples, model)
    start = ("where is my parcel " * 60)[:1000]
    assert classifier.classify(start + "cancel " * 10**6) == classifier.classify(start)


def test_too_many_examples_are_refused_before_the_model_is_looked_for():
    with pytest.raises(TextError, match=r"5,001 examples.*limit is 5,000"):
        Classifier({"a": map(str, range(5000))}, "./nowhere")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"examples": ["hello"]}, "must map intents"),
        ({"examples": {"a": "hello"}}, "must be a list, not a string"),
        ({"examples": {"a": [1]}}, r"examples\['a'\]\[0\] must be of type str"),
        ({"examples": {"a": [" "]}}, "is blank"),
        ({"examples": {None: ["a"]}}, "intent's name"),
        ({"out_of_scope": "hello"}, "must be a list, not a string"),
        ({"threshold": 50}, "at most 1"),
        ({"threshold": float("nan")}, "at most 1"),
        ({"threshold": "high"}, "must be a number"),
        ({"model": True}, "hub id, a folder or None"),
    ],
)
def test_bad_arguments_are_refused(arguments, says):
    with pytest.raises((TypeError, ValueError), match=says):
        Classifier(**{"examples": {"a": ["hello"]}, "model": None, **arguments})


def test_other_examples_embed_only_what_is_new(model, examples, monkeypatch):
    classifier = Classifier(examples, model)
    session, runs = sys.modules["onnxruntime"].InferenceSession, []
    run = session.run
    monkeypatch.setattr(session, "run", lambda *given: runs.append(given) or run(*given))
    more = {**examples, "greet": ["good morning"]}
    wider = classifier.with_examples(more)
    assert len(runs) == 2  # the text and the name
    assert wider.classify("good day") == Classifier(more, model).classify("good day")
    assert classifier.classify("good morning").intent is None


def test_threads_that_share_a_classifier_get_the_same_answers(model, examples):
    classifier, texts = Classifier(examples, model), [f"order {n}" for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(classifier.classify, texts)) == list(map(classifier.classify, texts))


def test_a_model_loads_from_a_folder_and_a_damaged_one_is_named(model, examples, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    with pytest.raises(TextError, match=r"no folder with tokenizer\.json"):
        Classifier(examples, tmp_path)
    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        shutil.copy(try_to_load_from_cache(model, name), tmp_path)
    local, by_name = (Classifier(examples, each) for each in (str(tmp_path), model))
    assert local.classify("my parcel") == by_name.classify("my parcel")
    (tmp_path / "model_quantized.onnx").write_bytes(b"cut off")
    with pytest.raises(TextError, match="cannot be run"):
        Classifier(examples, tmp_path)


@pytest.fixture
def hub():
    """A hub on loopback that notes what it is asked, and has only the files that a test adds."""
    asked, files = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["User-Agent"]))
            body = files.get(re.sub(r".*/resolve/\w+/", "", self.path), b"")
            self.send_response(200 if body else 404)
            if files:
                self.send_header("X-Repo-Commit", "1" * 40)
            if body:
                self.send_header("ETag", hashlib.sha1(body).hexdigest())
            elif files:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked, files
        server.shutdown()


def python(code, **variables):
    env = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key} | variables
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)


def test_a_model_on_disk_needs_no_network_and_onnxruntime_reports_nothing(model, hub):
    url, asked, _ = hub
    code = """if True:
        import os, sys
        from intentrouter_text import Classifier

        def watch(event, details):
            if event == "import" and details[0] == "onnxruntime":
                print(os.environ.get("ORT_DISABLE_TELEMETRY"))

        sys.addaudithook(watch)
        print(Classifier({"greet": ["hello"]}).classify("hello").intent)
    """
    assert python(code, HF_ENDPOINT=url).stdout.split() == ["1", "greet"]
    assert asked == []


def test_a_model_that_the_hub_lacks_fails_with_the_remedy(model, hub, tmp_path):
    url, asked, _ = hub
    code = "import intentrouter_text as text; text.Classifier({}, 'nobody/nothing')"
    last_line = python(code, HF_ENDPOINT=url, HF_HOME=str(tmp_path)).stderr.splitlines()[-1]
    assert "'nobody/nothing' is not on disk" in last_line
    assert "model=None" in last_line
    assert {path for path, _ in asked} == {"/nobody/nothing/resolve/main/tokenizer.json"}
    assert not any("agent/" in user_agent for _, user_agent in asked)


def test_weights_in_a_file_of_their_own_are_fetched_with_the_model(model, hub, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    url, _, files = hub
    onnxruntime = sys.modules["onnxruntime"]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    name = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(name, "weights.bin")
    graph = try_to_load_from_cache(model, "onnx/model_quantized.onnx")
    onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    files["tokenizer.json"] = Path(try_to_load_from_cache(model, "tokenizer.json")).read_bytes()
    files["onnx/model.onnx"] = (tmp_path / "model.onnx").read_bytes()

    def load():
        code = """if True:
            from intentrouter_text import Classifier
            print(Classifier({"greet": ["hello"]}, "some/model").classify("hi").intent)
        """
        return python(code, HF_ENDPOINT=url, HF_HUB_CACHE=str(tmp_path / "cache"))

    assert "downloading it failed" in load().stderr
    files["onnx/weights.bin"] = (tmp_path / "weights.bin").read_bytes()
    assert load().stdout == "greet\n"  # the download that broke off is finished


def test_without_the_extra_only_the_model_is_refused(monkeypatch, examples):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert Classifier(examples, None).classify("cancel my order").intent == "order.cancel"
    with pytest.raises(TextError, match=r"pip install 'intentrouter-text\[model\]'"):
        Classifier(examples)


def test_an_idle_plugin_and_its_help_import_no_numpy():
    code = """if True:
        import sys, intentrouter, intentrouter_text._commands
        router = intentrouter.Router()
        router.load_plugins(["text"])
        print(dict(router.agents), "numpy" in sys.modules)
    """
    assert python(code).stdout == "{} False\n"


@pytest.mark.skipif(not DATA.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
@pytest.mark.parametrize(("with_model", "least"), [(True, 0.8), (False, 0.62)])
def test_five_examples_an_intent_are_enough_for_banking77(model, with_model, least):
    train, valid = (
        list(map(json.loads, (DATA / "banking77" / name).read_bytes().splitlines()))
        for name in ("train_5.jsonl", "valid.jsonl")
    )
    examples = defaultdict(list)
    for row in train:
        examples[row["intent"]].append(row["text"])
    classify = Classifier(examples, model if with_model else None).classify
    right = sum(classify(row["text"]).candidates[0].intent == row["intent"] for row in valid)
    assert right / len(valid) >= least


@pytest.mark.skipif(not SNIPS.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
def test_ten_examples_an_intent_find_most_of_the_arguments_in_snips(model):
    command = ["text", "evaluate", SNIPS / "valid.jsonl", "--examples", SNIPS / "train_10.jsonl"]
    out = subprocess.check_output([sys.executable, "-m", "intentrouter", *command, "--json"])
    assert json.loads(out)["arguments"]["f1"] >= 0.6
