"""Token ids, against the tokenizers library that transformers uses."""

import json
import random
import unicodedata

import pytest
from asking import FRAGMENTS, SHAPES, Refused, tokenizer_of, write_model
from harness import ROOT
from tokenizers import Tokenizer


def assert_same_ids(moat, reference):
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    dice = random.Random(1)
    texts = ["".join(dice.choices(FRAGMENTS + added, k=dice.randrange(12))) for _ in range(1500)]
    for text in [*texts, (ROOT / "README.md").read_text(), (ROOT / "src/text/utf8.cpp").read_text()]:
        ids = reference.encode(text).ids
        assert moat.ask(prompt=text) == ids, ascii(text)
        assert moat.ask(decode=ids) == reference.decode(ids, skip_special_tokens=False), ascii(text)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_published_tokenizer_gives_the_same_ids(moat, hub_model, name):
    folder = hub_model(name, weights=False)
    moat.load(folder)
    assert_same_ids(moat, Tokenizer.from_file(str(folder / "tokenizer.json")))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_tokenizer_gives_the_same_ids(moat, tmp_path, shape):
    moat.load(write_model(tmp_path, shape))
    assert_same_ids(moat, tokenizer_of(shape))


def test_nfc_is_right_for_every_character_that_it_changes(moat, tmp_path):
    moat.load(write_model(tmp_path, "qwen3"))
    changed = [c for c in map(chr, range(0x30000)) if unicodedata.normalize("NFD", c) != c]
    text = " ".join(c + unicodedata.normalize("NFD", c) + "\u0323" for c in changed)
    assert moat.ask(decode=moat.ask(prompt=text)) == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize("shape", ["qwen3", "llama2"])
@pytest.mark.parametrize("unit", [" ", " \n", "e", "<", "\u0307\u0323"])
def test_a_long_run_that_would_take_quadratic_time_is_encoded(moat, tmp_path, shape, unit):
    moat.load(write_model(tmp_path, shape))
    ids = moat.ask(plain=unit * 150_000 + "!")
    assert len(moat.ask(decode=ids)) == len(unit) * 150_000 + (2 if shape == "llama2" else 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_plain_text_never_becomes_a_control_token(moat, tmp_path, shape):
    moat.load(write_model(tmp_path, shape))
    for token, added in tokenizer_of(shape).get_added_tokens_decoder().items():
        assert (token in moat.ask(plain=added.content)) == (added.content[0] not in "<[")


def edited(folder, edit):
    file = json.loads(tokenizer_of("llama3").to_str())
    edit(file)
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return folder


def test_merges_may_be_spelled_with_a_space(moat, tmp_path):
    moat.load(
        edited(tmp_path, lambda file: file["model"].update(merges=[" ".join(m) for m in file["model"]["merges"]]))
    )
    assert_same_ids(moat, tokenizer_of("llama3"))


def test_a_control_token_cannot_be_had_by_merging_or_as_a_whole_piece(moat, tmp_path):
    word = tokenizer_of("llama3").token_to_id("Ġthe")
    moat.load(
        edited(tmp_path, lambda file: file["added_tokens"].append({"id": word, "content": "Ġthe", "special": True}))
    )
    ids = moat.ask(plain=" the thex")
    assert word not in ids and moat.ask(decode=ids) == " the thex"


def split_of(file):
    return file["pre_tokenizer"]["pretokenizers"][0]


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda f: f["model"].update(type="Unigram", vocab=[]), "model.type must be 'BPE', not 'Unigram'"),
        (lambda f: f["model"].update(dropout=0.1), "model.dropout"),
        (lambda f: f["model"].update(end_of_word_suffix="</w>"), "model.end_of_word_suffix"),
        (lambda f: f["model"]["merges"].insert(3, ["a", "no such"]), r"model.merges\[3\]"),
        (lambda f: f["model"]["vocab"].update(twin=5), "model.vocab must spell the id 5 once"),
        (lambda f: f["model"]["vocab"].update(far=2**31), "model.vocab.far must be from 0 to"),
        (lambda f: f.update(normalizer={"type": "NFKC"}), "normalizer.type .* not 'NFKC'"),
        (lambda f: f.update(pre_tokenizer={"type": "Whitespace"}), "pre_tokenizer.type .* not 'Whitespace'"),
        (lambda f: f.update(pre_tokenizer=None), "model.byte_fallback must be true"),
        (lambda f: split_of(f).update(behavior="Removed"), "behavior must be 'Isolated'"),
        (lambda f: split_of(f).update(pattern={"Regex": "("}), "refuses the tokenizer's pattern"),
        (lambda f: split_of(f).update(pattern={"Regex": r"(\w|\w\w|\w+)+\d"}), "cannot be split"),
        (lambda f: f.update(decoder={"type": "WordPiece"}), "decoder.type"),
        (lambda f: f.update(post_processor={"type": "BertProcessing"}), "post_processor.type"),
        (lambda f: f["post_processor"]["processors"][1]["single"].reverse(), "must end with the text itself"),
        (lambda f: f["added_tokens"][0].update(single_word=True), r"added_tokens\[0\].single_word"),
        (lambda f: f["added_tokens"][0].update(content=""), r"added_tokens\[0\].content"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(moat, tmp_path, edit, complaint):
    moat.load(edited(tmp_path, edit))
    with pytest.raises(Refused, match=complaint):
        moat.ask(prompt="a" * 80)


def test_a_file_that_is_not_json_stops_the_load(moat, tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(Refused, match="tokenizer.json: malformed JSON"):
        moat.load(tmp_path)
