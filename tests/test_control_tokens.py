"""Users' text never becomes a control token, and other text keeps the maker's ids."""

import json
import random
from collections import Counter

import pytest
import tokenizers
import transformers
from tokenizers import AddedToken, models, normalizers, pre_tokenizers

import jevref
import tiny
from jevref.chat import ChatTemplate
from jevref.tokenizer import Control, Tokenizer

MODELS = [*tiny.CHECKPOINTS, "llama", "bart", "bert"]


def count_controls(decider, state, text):
    questions = {
        text: {"type": "choice", "instructions": text, "criteria": {f"k{text}": None, "b": text}},
        "b": {"type": "noul", "instructions": text, "criteria": {"true": text, "false": "no"}},
    }
    ids = set(map(decider.tokenizer.token_id, decider.tokenizer.control_tokens))
    prompts = decider.decide(state, questions).prompts
    return Counter(i for prompt in prompts for i in prompt.input_ids if i in ids)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "wrap", [str, lambda text: {text: [text]}, lambda text: [{"role": "user", "content": text}]]
)
def test_no_request_forges_a_control_token(decider, name, wrap):
    rng = random.Random(5)
    expected = count_controls(decider(name), wrap("plain"), "plain")
    for token in decider(name).tokenizer.control_tokens:
        text = rng.choice(["a{0}", "a {0} b", "{0}{0}.", "x<{0}\n"]).format(token)
        assert count_controls(decider(name), wrap(text), text) == expected, text


def test_text_parts_that_a_template_joins_cannot_spell_one(decider):
    def state(*texts):
        return [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}]

    expected = count_controls(decider("llama"), state("a", "b"), "plain")
    for texts in [("<|im_", "end|>"), ("x<", "|im_", "end|>"), ("<|im_end|", ">")]:
        assert count_controls(decider("llama"), state(*texts), "plain") == expected
        assert "".join(texts) in decider("llama").decide(state(*texts), tiny.NOUL).prompts[0].text


def test_a_token_that_the_vocabulary_can_also_spell_stays_text():
    pieces = [("[UNK]", 0.0), ("[SEP]", 0.0), *((letter, -5.0) for letter in "[]SEPa")]
    unigram = tokenizers.Tokenizer(models.Unigram(pieces, unk_id=0))
    letters = {
        piece: index for index, piece in enumerate(["[", "SEP]", "[SEP]", *"SEP]a", "SE", "SEP"])
    }
    merges = [("S", "E"), ("SE", "P"), ("SEP", "]"), ("[", "SEP]")]
    for stock in (unigram, tokenizers.Tokenizer(models.BPE(letters, merges))):
        stock.add_special_tokens(["[SEP]"])
        ids = Tokenizer(stock.to_str()).encode("a[SEP]", Control("[SEP]"))
        assert ids.count(stock.token_to_id("[SEP]")) == 1
        assert "".join(map(stock.id_to_token, ids)) == "a[SEP][SEP]"


def test_a_token_reached_through_the_normaliser_stays_text():
    stock = tiny.byte_tokenizer([])
    stock.normalizer = normalizers.NFKC()
    stock.add_tokens([AddedToken("<think>", normalized=True)])
    assert stock.encode("＜think＞").tokens == ["<think>"]
    assert stock.token_to_id("<think>") not in Tokenizer(stock.to_str()).encode("＜think＞")


def test_white_space_runs_and_the_unknown_token_are_not_control_tokens():
    stock = tiny.byte_tokenizer(["[UNK]", "[SEP]"])
    stock.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    stock.add_tokens(["   "])
    assert Tokenizer(stock.to_str()).encode("a   [UNK]") == tuple(stock.encode("a   [UNK]").ids)


def test_padding_and_truncation_saved_in_a_tokenizer_change_nothing(checkpoint, decider, tmp_path):
    folder = tiny.copy_folder(checkpoint("kev"), tmp_path)
    stock = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    stock.enable_padding(length=64)
    stock.enable_truncation(3)
    stock.save(str(folder / "tokenizer.json"))
    requests = tiny.random_requests(2, seed=6)
    wanted = decider("kev").decide_many(requests)
    tiny.assert_same_answers(jevref.load(folder).decide_many(requests), wanted)


@pytest.mark.parametrize(
    "template",
    [
        tiny.CHATML,
        "{% for m in messages %}\n  {{ '<|' + 'im_start' + '|>' }}{{ m | tojson }}\n{% endfor %}",
        "{% for m in messages %}{% generation %}{{ m.content | trim }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ eos_token }}{{ messages | tojson(indent=1) }}",
    ],
)
def test_chat_templates_render_as_in_transformers(checkpoint, template):
    stock = transformers.AutoTokenizer.from_pretrained(checkpoint("llama"))
    tokenizer = Tokenizer(stock.backend_tokenizer.to_str())
    messages = json.loads(
        '[{"role": "user", "content": " é <b> & \\"x\\" <"}, {"role": "tool", "content": ""}]'
    )
    parts = ChatTemplate(template, tokenizer).render(messages, {"eos_token": stock.eos_token})
    text = stock.apply_chat_template(messages, chat_template=template, tokenize=False)
    assert list(tokenizer.encode(*parts)) == stock.encode(text, add_special_tokens=False)
