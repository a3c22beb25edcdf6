"""The bundled needles and prose keep the properties that measurements on them rely on."""

import json
import re
from collections import Counter
from pathlib import Path
from statistics import mean

import pytest

PROBES = Path(__file__).parents[2] / "probes"
ITEMS = [json.loads(line) for line in (PROBES / "needles.jsonl").read_text("utf-8").splitlines()]
PROSE = {path.stem: path.read_text("utf-8") for path in sorted((PROBES / "prose").glob("*.txt"))}
VALUES = [value.lower() for item in ITEMS for value in item["values"]]
KINDS = ["literal", "paraphrased", "non-literal"]
SPLITS = {"detect": 18, "calibrate": 6, "evaluate": 20}
KEYS = ["id", "kind", "split", "needle", "rival_needle", "question", "lead_in", "values"]
FUNCTION_WORD = re.compile(
    "a|an|and|are|at|be|been|by|can|could|did|do|does|for|from|had|has|have|in|into|is|it|its|not|of|off|on|"
    "one|out|s|so|some|that|the|to|up|was|were|what|when|where|which|who|will|with"
)


def words(text):
    return set(re.findall("[a-z]+", text.lower()))


def content_words(text):
    return {word for word in words(text) if not FUNCTION_WORD.fullmatch(word)}


def overlaps(kind, key):
    """For each item of a kind, the share of the content words under `key` that its needle also has."""
    pairs = [(content_words(i[key]), content_words(i["needle"])) for i in ITEMS if i["kind"] == kind]
    return [len(asked & stated) / len(asked) for asked, stated in pairs]


def test_counts():
    expected = {(kind, split): count for kind in KINDS for split, count in SPLITS.items()}
    assert Counter((item["kind"], item["split"]) for item in ITEMS) == expected
    assert len(PROSE) == 16


def test_ids_number_each_kind():
    expected = [(f"{kind}-{number:02}", kind) for kind in KINDS for number in range(1, 45)]
    assert [(item["id"], item["kind"]) for item in ITEMS] == expected


def test_nothing_is_used_in_two_items():
    texts = [item[key] for item in ITEMS for key in ("needle", "rival_needle", "question")]
    assert [text for text, count in Counter(texts + VALUES).items() if count > 1] == []


def test_rows_are_well_formed():
    for item in ITEMS:
        assert list(item) == KEYS, item
        for sentence in (item["needle"], item["rival_needle"]):
            assert re.fullmatch(r"[^{}]*\{\}[^{}]*\.", sentence), item
            assert not sentence.startswith("{}") or all(value.istitle() for value in item["values"]), item
        assert re.fullmatch(r"[^{}]+\?", item["question"]), item
        assert re.fullmatch(r"[^{}]+[a-z]", item["lead_in"]), item


def test_the_two_values_are_easy_to_tell_apart():
    for item in ITEMS:
        first, second = (value.lower() for value in item["values"])
        assert re.fullmatch("[a-z]{3,} [a-z]{3,}", f"{first} {second}"), item
        assert first[:2] != second[:2], item
        assert first not in second and second not in first, item


def test_no_item_mentions_a_value():
    for item in ITEMS:
        text = " ".join(item[key] for key in ("needle", "rival_needle", "question", "lead_in"))
        assert not words(text) & set(VALUES), item


@pytest.mark.parametrize("name", PROSE)
def test_passage_is_long_plain_and_free_of_values(name):
    text = PROSE[name]
    assert len(text.split()) >= 950
    assert text.isascii()
    assert not words(text) & set(VALUES)
    for paragraph in text.removesuffix("\n").split("\n\n"):
        assert re.fullmatch(r'[A-Z][^\n"?!]+\.', paragraph)


def test_no_sentence_of_the_prose_repeats():
    sentences = Counter(s.strip().lower() for text in PROSE.values() for s in text.split(".") if s.strip())
    assert [sentence for sentence, count in sentences.items() if count > 1] == []


@pytest.mark.parametrize("key", ["question", "lead_in"])
def test_overlap_with_the_needle_falls_by_kind(key):
    assert min(overlaps("literal", key)) > max(overlaps("paraphrased", key))
    assert mean(overlaps("literal", key)) > 0.8
    assert mean(overlaps("paraphrased", key)) < 0.1
    assert max(overlaps("non-literal", key)) == 0
