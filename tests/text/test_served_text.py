"""The real binary, with k3-nano's weights under a tokenizer.json of one token for each byte."""

import json

import pytest
from asking import QWEN_MARKUP, starting_with
from harness import NANO, serving
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{{ bos_token }}{{ tools | tojson if tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
    "CALL{% endfor %}<|eot_id|>{% endfor %}{% if enable_thinking is false %}<think></think>{% endif %}"
)
CALLS = {
    "tagged": "<tool_call>{{ c.function | tojson }}</tool_call>",
    "bare": "{{ {'name': c.function.name, 'parameters': c.function.arguments} | tojson }}",
}
SCHEMA = {"type": "object", "properties": {"a": {"enum": ["é", 1]}}, "required": ["a"], "additionalProperties": False}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<|eot_id|>", "</s>"])  # the last has the id of k3-nano's own EOS
    tokenizer.add_tokens(QWEN_MARKUP)
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    return tokenizer


@pytest.fixture(scope="module", params=CALLS)
def server(request, tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("model")
    for file in [NANO / "config.json", *NANO.glob("*.safetensors*")]:
        (folder / file.name).symlink_to(file)
    tokenizer.save(str(folder / "tokenizer.json"))
    template = TEMPLATE.replace("CALL", CALLS[request.param])
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "chat_template": template}))
    with serving(model=folder) as server:
        yield server


def only(tokenizer, token):
    return {"logit_bias": {tokenizer.token_to_id(token): 100}, "temperature": 0, "max_tokens": 2}


def test_a_text_prompt_starts_with_bos_unless_told_not_to(server, tokenizer):
    for adds in (True, False):
        ids = tokenizer.encode("a<think>", add_special_tokens=adds).ids
        assert server.post("/tokenize", {"prompt": "a<think>", "add_special_tokens": adds})["tokens"] == ids
    assert server.complete(prompt="ab", max_tokens=1)["usage"]["prompt_tokens"] == 3


def test_an_echo_is_the_text_that_was_sent(server):
    choice = server.complete(prompt="ab", max_tokens=0, echo=True, logprobs=0)["choices"][0]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("ab", [0, 0, 1])


def test_a_chat_has_one_bos_and_its_tools_in_the_order_sent(server, tokenizer):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"z": {}, "a": {}}}}}]
    ids = server.post("/tokenize", {"messages": HELLO, "tools": tools})["tokens"]
    assert tokenizer.decode(ids, skip_special_tokens=False) == f"<s>{json.dumps(tools)}Hello<|eot_id|>"


def test_a_completion_leaves_out_only_special_tokens(server, tokenizer):
    for token, text in [("<think>", "<think><think>"), ("<s>", "")]:
        assert server.complete(prompt="a", **only(tokenizer, token))["choices"][0]["text"] == text


def test_the_end_of_a_turn_stops_a_chat(server, tokenizer):
    reply = server.post("/v1/chat/completions", {"messages": HELLO, **only(tokenizer, "<|eot_id|>")})
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", 1)


@pytest.mark.parametrize("thinks", [True, False])
def test_masks_shape_a_reply_as_its_parser_reads_it(server, tokenizer, thinks):
    def message(**options):
        ends = {tokenizer.token_to_id("</think>"): 3, tokenizer.token_to_id("<|eot_id|>"): 100}
        body = {"messages": HELLO, "temperature": 100, "seed": 1, "max_tokens": 3000, "logit_bias": ends}
        choice = server.post("/v1/chat/completions", body | options | {"reasoning_effort": "low" if thinks else "none"})
        assert bool(choice["choices"][0]["message"].get("reasoning_content")) == thinks
        return choice["choices"][0]["message"]

    content = message(response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}})[
        "content"
    ]
    assert json.loads(content) in ({"a": "é"}, {"a": 1})
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("f", 'g"')]
    called = message(tools=tools, tool_choice={"type": "function", "function": {"name": 'g"'}})
    assert not called["content"] and [call["function"]["name"] for call in called["tool_calls"]] == ['g"']
    assert json.loads(called["tool_calls"][0]["function"]["arguments"]) in ({"a": "é"}, {"a": 1})
