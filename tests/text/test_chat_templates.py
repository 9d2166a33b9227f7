"""Prompts, against transformers, and replies, for the published templates that the package trl ships."""

import importlib.util
import json
import random
from pathlib import Path

import pytest
from asking import QWEN_MARKUP, Refused, tokenizer_of, write_model
from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedTokenizerFast

SHAPE_OF = {
    **dict.fromkeys(["qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen2_5", "smollm2"], "qwen3"),
    **dict.fromkeys(["llama3", "llama3_1", "llama3_2"], "llama3"),
    **dict.fromkeys(["qwen3_5_think", "qwen3_5_nothink", "qwen3_coder", "deepseek_r1_distill"], "qwen3"),
    "mistral": "llama2",
}
WITH_TOOLS = ["qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen2_5", "llama3_1", "llama3_2"]
SPECIAL_TOKENS = {
    "qwen3": {"eos_token": "<|im_end|>"},
    "llama3": {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
    "llama2": {"bos_token": "<s>", "eos_token": "</s>"},
}
PARAMETERS = {"type": "object", "properties": {"zone": {"type": "string"}, "days": {"type": "integer", "minimum": 0.5}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": 'In °C, "now"', "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "time", "description": "", "parameters": {}}},
]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *calls, **more):
    listed = [{"id": "c", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for n, a in calls]
    return {"role": "assistant", "content": text, **({"tool_calls": listed} if calls else {}), **more}


def result(text):
    return {"role": "tool", "tool_call_id": "c", "content": text}


SYSTEM = {"role": "system", "content": " Be brief.\n"}
CALL = ("weather", {"zone": "東京\n", "days": [1, 2.5, None]})
CHATS = [
    {"messages": [user("What is 37 + 58?")]},
    {"messages": [SYSTEM, user(" e\u0301 {{ x }}\n"), assistant("\nOne.", reasoning_content="Hm\n"), user("")]},
    {"messages": [user("a"), user("b"), SYSTEM, user("c")]},
    {"messages": [user("a"), assistant("It is ", partial=True)]},
]
TOOL_CHATS = [
    {"messages": [user("Rain?")], "tools": TOOLS},
    {
        "messages": [SYSTEM, user("Rain?"), assistant("", CALL, reasoning_content="Ask."), result('{"a": 1}')],
        "tools": TOOLS,
    },
    {
        "messages": [user("?"), assistant("So:", CALL, ("time", {})), result("a"), result("b"), user("!")],
        "tools": TOOLS,
    },
]
HELLO = {"messages": [user("Hello")]}
ASKING = HELLO | {"tools": TOOLS}


@pytest.fixture
def load(moat, tmp_path):
    """Loads a published template over a small tokenizer of its family's shape, and returns transformers' own."""
    trl = importlib.util.find_spec("trl")
    if trl is None:
        pytest.skip("the published chat templates come with trl: pip install --no-deps trl")

    def load(name, shape=None):
        shape = shape or SHAPE_OF[name]
        template = (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text()
        assert not moat.load(write_model(tmp_path, shape, chat_template=template, **SPECIAL_TOKENS[shape]))
        file = str(tmp_path / "tokenizer.json")
        return PreTrainedTokenizerFast(tokenizer_file=file, chat_template=template, **SPECIAL_TOKENS[shape])

    return load


def expected_ids(reference, body):
    messages = json.loads(json.dumps(body["messages"]))
    for call in (call["function"] for message in messages for call in message.get("tool_calls", [])):
        call["arguments"] = json.loads(call["arguments"])
    continues = messages[-1].pop("partial", False)
    options = {"add_generation_prompt": not continues, "continue_final_message": continues, "return_dict": False}
    return reference.apply_chat_template(messages, body.get("tools"), **options, **body.get("chat_template_kwargs", {}))


def assert_same_prompt(moat, reference, body):
    try:
        expected = expected_ids(reference, body)
    except TemplateError as error:
        with pytest.raises(Refused) as refusal:
            moat.chat(body)
        assert str(refusal.value).startswith("messages ") and str(error) in str(refusal.value)
    else:
        ids = moat.chat(body)
        assert reference.decode(ids) == reference.decode(expected)
        assert ids == expected


def prompt_of(moat, body):
    return moat.ask(decode=moat.chat(body))


@pytest.mark.parametrize("name", SHAPE_OF)
def test_a_chat_gives_the_same_ids_as_transformers(moat, load, name):
    reference = load(name)
    for body in CHATS + (TOOL_CHATS if name in WITH_TOOLS else []):
        assert_same_prompt(moat, reference, body)


def test_smollm2_gives_the_same_ids_as_transformers(moat, hub_model):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)
    assert not moat.load(folder)
    for body in CHATS:
        assert_same_prompt(moat, AutoTokenizer.from_pretrained(folder), body)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("qwen3", {"enable_thinking": False}),
        ("qwen3", {"enable_thinking": True}),
        ("qwen3_5_nothink", {"enable_thinking": True}),
        ("llama3_1", {"date_string": "1 May 2030", "builtin_tools": ["search", "code_interpreter"]}),
    ],
)
def test_arguments_reach_the_template(moat, load, name, arguments):
    assert_same_prompt(moat, load(name), HELLO | {"chat_template_kwargs": arguments})


@pytest.mark.parametrize("name", ["qwen3", "qwen3_thinking_2507", "deepseek_r1_distill"])
def test_thinking_can_be_turned_off_even_where_the_template_has_no_switch(moat, load, name):
    load(name)
    assert prompt_of(moat, HELLO | {"reasoning_effort": "none"}).endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    ("name", "body", "complaint"),
    [
        ("qwen3", {"chat_template_kwargs": {"colour": 1}}, "^chat_template_kwargs does not support 'colour'"),
        ("qwen3", {"chat_template_kwargs": {"messages": []}}, "^chat_template_kwargs cannot set 'messages'"),
        ("llama3", {"chat_template_kwargs": {"bos_token": ""}}, "^chat_template_kwargs cannot set 'bos_token'"),
        ("llama3_1", {"chat_template_kwargs": {"date_string": "1" * 2**18}}, "^chat_template_kwargs must be at most"),
        ("qwen3_coder", {"tools": TOOLS}, "^tools cannot be used with this model"),
        ("llama3", {"messages": [user("a"), assistant("", reasoning="b", partial=True)]}, "^messages end with text"),
    ],
)
def test_what_a_template_cannot_honour_is_refused_by_name(moat, load, name, body, complaint):
    load(name)
    with pytest.raises(Refused, match=complaint):
        moat.chat(HELLO | body)


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "smollm2", "llama3"])
def test_no_text_of_a_request_becomes_a_control_token(moat, load, name):
    load(name)
    controls = tokenizer_of(SHAPE_OF[name]).get_added_tokens_decoder()

    def controls_with(text):
        tools = [{"type": "function", "function": {"name": text, "description": text, "parameters": {text: text}}}]
        said = assistant(text, (text, {text: text}), reasoning_content=text)
        messages = [SYSTEM | {"content": text}, user(text) | {"name": text}, said, result(text)]
        arguments = {"date_string": text} if name == "llama3_1" else {}
        ids = moat.chat({"messages": messages, "tools": tools, "chat_template_kwargs": arguments})
        assert text in moat.ask(decode=ids)
        return [token for token in ids if token in controls]

    for control in controls.values():
        assert controls_with(control.content) == controls_with("harmless")


def test_a_control_token_must_be_the_templates_in_every_byte(moat, tmp_path):
    template = (
        "{% for m in messages %}{{ '<|im_' + m.content + '|>' }}{{ ('<|im_' ~ 'START|> ') | lower | trim }}{% endfor %}"
    )
    assert not moat.load(write_model(tmp_path, "qwen3", chat_template=template))
    start = tokenizer_of("qwen3").token_to_id("<|im_start|>")
    assert moat.chat({"messages": [user("end")]}) == [*moat.ask(plain="<|im_end|>"), start]


def test_a_template_without_tools_is_given_them_as_text(moat, load):
    load("smollm2")
    prompt = prompt_of(moat, TOOL_CHATS[2])
    assert prompt.startswith(
        f"<|im_start|>system\nYou can call these tools:\n{json.dumps(TOOLS[0], ensure_ascii=False)}"
    )
    assert '</tool_call>\n<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call><|im_end|>' in prompt
    assert "user\n<tool_response>\na\n</tool_response>\n<tool_response>\nb\n</tool_response><|im_end|>" in prompt


def test_tools_may_be_withheld_or_added_by_a_message(moat, load):
    load("qwen3")
    assert moat.chat(ASKING | {"tool_choice": "none"}) == moat.chat(HELLO)
    late = {"messages": [user("Hello"), {"role": "system", "tools": TOOLS[1:]}], "tools": TOOLS[:1]}
    assert moat.chat(late) == moat.chat(ASKING)


def test_a_long_chat_stays_within_the_templates_allowance(moat, load):
    load("qwen3")
    turns = [user("a"), assistant("b", CALL), result("c")] * 10_000
    assert prompt_of(moat, {"messages": turns}).count("<tool_response>") == 10_000


def test_the_template_may_be_a_file_or_one_of_a_list(moat, tmp_path):
    named = [{"name": "tool_use", "template": "B"}, {"name": "default", "template": "{{ eos_token }}A"}]
    moat.load(write_model(tmp_path, "qwen3", chat_template=named, eos_token={"content": "<|im_end|>"}))
    assert (prompt_of(moat, HELLO), prompt_of(moat, ASKING)) == ("<|im_end|>A", "B")
    (tmp_path / "chat_template.jinja").write_text("C")
    moat.load(tmp_path)
    assert prompt_of(moat, HELLO) == "C"


@pytest.mark.parametrize(
    ("template", "why"),
    [(None, "has no chat template"), ("\n{% raw %}", "line 2: the tag 'raw'"), ("{{ 1 | e }}", "the filter 'e'")],
)
def test_a_template_that_cannot_be_used_leaves_completions_working(moat, tmp_path, template, why):
    assert why in moat.load(write_model(tmp_path, "qwen3", chat_template=template))
    assert moat.ask(prompt="the cache") == tokenizer_of("qwen3").encode("the cache").ids


def tagged(json_text):
    return f"<tool_call>\n{json_text}\n</tool_call>"


TIME = '{"name": "time", "arguments": {}}'
ARGUMENTS = '{"zone": "東\\"}</tool_call><think>\\\\", "days": [1, {"a": -2e3}]}'
WEATHER = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
TAGGED_REPLIES = [
    ("\n a\n\nb <t \n", "", "\n a\n\nb <t \n", []),
    ("<think>\n東 🚀\n\nx\n</think>\n\n  Yes.\n", "東 🚀\n\nx", "  Yes.\n", []),
    ("<think>\nCut of", "Cut of", "", []),
    ("Write <think>, </think> or </tool_call>.", "", "Write <think>, </think> or </tool_call>.", []),
    (f"So:\n{tagged(WEATHER)}\n{tagged(TIME)}\nDone", "", "So:Done", [("weather", ARGUMENTS), ("time", "{}")]),
    (f"<think>\nNo end\n{tagged(TIME)}", "No end", "", [("time", "{}")]),
    ("<think>\nUse <tool_call> tags</think>Ok", "Use <tool_call> tags", "Ok", []),
    (tagged('{"arguments": {"a": 1}, "id": 7, "name": "other"}'), "", "", [("other", '{"a": 1}')]),
    (tagged('{"name": "time"}') + tagged('{"name": "time", "arguments": null}'), "", "", [("time", "{}")] * 2),
    (tagged('{"name": "time", "arguments": "{\\"a\\": 1}"}'), "", "", [("time", '{"a": 1}')]),
    (tagged('{"name": "time", "arguments": {"a": "b\nc"}'), "", "", [("time", '{"a": "b\\nc"}')]),
    ('<tool_call>\n{"name": "time", "arguments": {"a": "é', "", "", [("time", '{"a": "é', "cut off")]),
    ('a\n<tool_call>\n{"na', "", 'a\n<tool_call>\n{"na', []),
    (tagged('{"name": 5}'), "", tagged('{"name": 5}'), []),
]
BARE = '{"name": "weather", "parameters": {"zone": "é"}}'
NOT_BARE_CALLS = ['{"name": "Al", "age": 3}', '{"name": "time", "about": "x"}', ' {"a": 1}', f"Use {BARE}", "{}", "{é"]
BARE_REPLIES = [
    (BARE, "", "", [("weather", '{"zone": "é"}')]),
    (f'\n{BARE}; {{"type": "function", "name": "time"}}', "", "", [("weather", '{"zone": "é"}'), ("time", "{}")]),
    *[(text, "", text, []) for text in NOT_BARE_CALLS],
]


def assert_reply(moat, body, text, reasoning, content, calls):
    """Each marker is one token where there is one; the rest of the text falls into tokens in several ways."""
    expected = {"reasoning": reasoning, "content": content, "calls": [list(call) for call in calls]}
    for marker in QWEN_MARKUP:
        text = text.replace(marker, f"\0{marker}\0")
    dice = random.Random(text)
    for chance in (0, 0.2, 0.5, 1):
        tokens = []
        for part in text.split("\0"):
            ids = moat.ask(prompt=part)
            is_token = part in QWEN_MARKUP and len(ids) == 1
            cut = "".join(c + "\0" * (dice.random() < chance) for c in part)
            tokens += ids if is_token else [token for piece in cut.split("\0") for token in moat.ask(plain=piece)]
        assert moat.chat(body, reply=tokens) == expected, text


@pytest.mark.parametrize("shape", ["qwen3", "llama3"], ids=["markers as tokens", "markers as text"])
def test_tagged_replies_are_read_alike_however_they_are_split(moat, load, shape):
    load("qwen3", shape)
    for case in TAGGED_REPLIES:
        assert_reply(moat, ASKING, *case)
    assert_reply(moat, HELLO, tagged(TIME), "", tagged(TIME), [])


def test_bare_calls_are_told_from_other_json(moat, load):
    load("llama3_1")
    for case in BARE_REPLIES:
        assert_reply(moat, ASKING, *case)
    assert_reply(moat, HELLO, BARE, "", BARE, [])
    assert moat.chat(ASKING, reply=moat.ask(prompt=f"<|python_tag|>{BARE}<|eom_id|>"))["calls"][0][0] == "weather"


def test_a_reply_starts_where_the_prompt_leaves_off(moat, load):
    load("qwen3_thinking_2507")
    assert_reply(moat, HELLO, "a\n</think>\n\nb", "a", "b", [])
    assert_reply(moat, HELLO | {"reasoning_effort": "none"}, "a", "", "a", [])
    assert_reply(moat, CHATS[3], "\n<think>", "", "\n<think>", [])
    thought = {"messages": [user("a"), assistant("", reasoning="Hm,", partial=True)]}
    assert prompt_of(moat, thought).endswith("assistant\n<think>\nHm,")
    assert_reply(moat, thought, "\nso</think>b", "\nso", "b", [])


def test_a_marker_that_has_a_token_counts_only_as_that_token(moat, load):
    load("qwen3")
    assert moat.chat(ASKING, reply=moat.ask(plain=tagged(TIME)))["content"] == tagged(TIME)


def test_sentencepieces_first_space_is_not_part_of_a_reply(moat, load):
    load("mistral")
    assert moat.chat(HELLO, reply=moat.ask(plain="the cache"))["content"] == "the cache"


@pytest.mark.parametrize("name", ["qwen3", "llama3_1"])
def test_any_tokens_make_a_reply_of_valid_text(moat, load, name):
    vocabulary = range(-1, len(load(name)) + 2)
    pieces = [*QWEN_MARKUP, '{"name": "time", "arguments": ', '{"name":', '"time"', "{", "}", '"', "\\", ",", "\n", "é"]
    fragments = [[token for token in moat.ask(prompt=piece) if piece in moat.ask(decode=[token])] for piece in pieces]
    fragments = [ids or moat.ask(plain=piece) for ids, piece in zip(fragments, pieces)]
    dice = random.Random(2)
    calls = 0
    for _ in range(1500):
        parts = [dice.choice(fragments) if dice.random() < 0.8 else [dice.choice(vocabulary)] for _ in range(20)]
        # The tool cannot print text that is not valid UTF-8.
        calls += len(moat.chat(ASKING, reply=sum(parts, []))["calls"])
    assert calls > 10
