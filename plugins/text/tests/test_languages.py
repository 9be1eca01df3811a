"""The examples and their labels are model-labelled."""

import pytest

from intentrouter_text import Classifier

SHOP = {
    "zh": {
        "track": ["我的快递到哪了", "包裹寄出了没有", "帮我看看物流", "什么时候送到"],
        "cancel": ["我要退订", "把我的订单取消", "我不想买了", "请取消这笔订单"],
        "hours": ["几点开始营业", "周末开门吗", "晚上几点关门", "营业到几点"],
    },
    "ru": {
        "track": ["где моя посылка", "когда придёт заказ", "отследить доставку"],
        "cancel": ["отмените мой заказ", "хочу отменить покупку", "мне это больше не нужно"],
        "hours": ["когда вы открываетесь", "часы работы", "вы работаете в субботу"],
    },
    "th": {
        "track": ["พัสดุของฉันอยู่ที่ไหน", "ติดตามพัสดุ"],
        "cancel": ["ยกเลิกคำสั่งซื้อ", "ฉันต้องการยกเลิก"],
        "hours": ["ร้านเปิดกี่โมง", "เวลาเปิดปิดร้าน"],
    },
}


@pytest.fixture(params=["with the English model", "with none"])
def learn(request, model):
    return lambda examples: Classifier(examples, None if request.param == "with none" else model)


@pytest.mark.parametrize(
    ("language", "wanted"),
    [
        ("zh", {"取消订单": "cancel", "你们几点营业": "hours", "我喜欢猫": None, "天气很好": None}),
        ("ru", {"где посылка": "track", "отменить заказ": "cancel", "я люблю кошек": None}),
        ("th", {"ขอยกเลิก": "cancel", "เปิดกี่โมง": "hours", "แมวน่ารัก": None}),
    ],
)
def test_a_script_that_the_model_cannot_read_is_judged_by_its_wording(learn, language, wanted):
    classify = learn(SHOP[language]).classify
    assert {text: classify(text).intent for text in wanted} == wanted


def test_words_that_differ_in_a_combining_mark_are_told_apart(learn):
    classify = learn({"day": ["दिन बताओ"], "gift": ["दान बताओ"]}).classify
    assert [classify(text).candidates[0].intent for text in ("दिन", "दान")] == ["day", "gift"]


def test_signs_tell_texts_apart():
    examples = {"a": ["learn C++", "nice :)"], "b": ["learn C#", "nice :("]}
    classify = Classifier(examples, None).classify
    assert [classify(text).intent for text in ("C++", "C#", ":)", ":(")] == ["a", "b", "a", "b"]


def test_an_example_typed_exactly_gets_its_own_intent_whatever_the_threshold(model):
    examples = {"ask": ["?", "ready?"], "tell": ["...", "ready", "ready!", "ready."]}
    classifier = Classifier(examples, model, out_of_scope=["ready??"], threshold=1)
    for intent, texts in {**examples, None: ["ready??"]}.items():
        assert {classifier.classify(f" {text}\n").intent for text in texts} == {intent}
