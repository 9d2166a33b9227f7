"""Real Llama weights, against what transformers gives."""

import json

import jsonschema
import pytest
from harness import WEATHER, serving

import dense

GOLDEN = dense.read_golden("smollm2-135m-instruct")


@pytest.fixture(scope="module")
def server(smollm2):
    with serving("--chunked-prefill-size", 200, model=smollm2) as server:
        yield server


@pytest.mark.parametrize("check", dense.CHECKS)
def test_log_probabilities(server, check):
    print(check(server, GOLDEN))


def test_a_greedy_reply_is_the_same_and_ends_at_the_models_own_token(server):
    choice = server.complete(prompt=GOLDEN["greedy_prompt"], temperature=0, max_tokens=64)["choices"][0]
    assert (choice["token_ids"], choice["finish_reason"]) == (GOLDEN["greedy_reply"], "stop")


def test_every_api_gives_the_template_the_same_tools_and_so_shares_its_prefix(server):
    function = WEATHER["function"]
    messages = [{"role": "user", "content": "Is it raining in Oslo? " * 16}]
    chat = server.post("/v1/chat/completions", {"messages": messages, "tools": [WEATHER], "max_tokens": 1})["usage"]

    tool = {"name": function["name"], "input_schema": function["parameters"]}
    usage = server.post("/v1/messages", {"messages": messages, "tools": [tool], "max_tokens": 1})["usage"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == chat["prompt_tokens"]
    assert usage["input_tokens"] <= 64  # a page

    body = {"input": messages, "tools": [{"type": "function", **function}], "max_output_tokens": 1}
    other = server.post("/v1/responses", body)["usage"]
    assert other["input_tokens"] == chat["prompt_tokens"]
    assert other["input_tokens_details"]["cached_tokens"] == usage["cache_read_input_tokens"]


def test_structured_output_through_its_own_template(server):
    schema = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 12}}, "required": ["city"]}
    body = {
        "messages": [{"role": "user", "content": "Name the capital of France."}],
        "temperature": 0,
        "max_tokens": 60,
    }
    as_json = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}
    reply = server.post("/v1/chat/completions", body | as_json)["choices"][0]["message"]
    jsonschema.validate(json.loads(reply["content"]), schema)

    tool = {"type": "function", "function": {"name": "visit", "parameters": schema}}
    named = {"tools": [tool], "tool_choice": {"type": "function", "function": {"name": "visit"}}}
    [call] = server.post("/v1/chat/completions", body | named)["choices"][0]["message"]["tool_calls"]
    jsonschema.validate(json.loads(call["function"]["arguments"]), schema)


def test_a_chat_is_answered_in_words_and_ends_with_the_turn(server):
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
    choice = server.post("/v1/chat/completions", body | {"max_tokens": 64})["choices"][0]
    assert "Paris" in choice["message"]["content"] and "<|" not in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"
