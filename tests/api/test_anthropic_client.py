"""Anthropic's official client against the binary."""

import json

import anthropic
import pydantic
import pytest
from harness import MODEL, WEATHER

TOOL = {"name": "get_weather", "input_schema": WEATHER["function"]["parameters"]}
THINKING = {"type": "adaptive"}
CACHE = {"type": "ephemeral"}
GREEDY = {"model": MODEL, "max_tokens": 400, "extra_body": {"temperature": 0}}


class Verdict(pydantic.BaseModel, extra="forbid"):
    is_right: bool


def user(content):
    return {"role": "user", "content": content}


def text(words, **more):
    return {"type": "text", "text": words, **more}


WEATHER_QUESTION = user("What is the weather in Paris and Oslo for 3 days?")
SUM_QUESTION = user("What is 37 + 58?")


@pytest.fixture
def client(plain):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    options = {"api_key": "none", "http_client": http, "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=f"http://127.0.0.1:{plain.port}", **options) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(client, request):
    def ask(messages, **options):
        options = GREEDY | {"messages": messages} | options
        if request.param == "whole":
            return client.messages.create(**options)
        with client.messages.stream(**options) as stream:
            return stream.get_final_message()

    return ask


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_without_thinking_the_first_block_is_the_answer(ask):
    reply = ask([SUM_QUESTION])
    assert [block.text for block in reply.content] == ["37 + 58 = 95"]
    assert (reply.stop_reason, reply.stop_sequence, reply.model) == ("end_turn", None, MODEL)
    assert reply.id.startswith("msg_")


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_conversation_has_thinking_calls_and_cached_tokens(ask, client, display):
    options = {"tools": [TOOL], "thinking": THINKING | {"display": display}}
    first = ask([WEATHER_QUESTION], **options)
    thought, *calls = first.content
    assert thought.thinking == ("I need the tool." if display == "summarized" else "")
    assert first.usage.output_tokens_details.thinking_tokens == len("I need the tool.")
    assert [call.input for call in calls] == [{"city": "Paris", "days": 3}, {"city": "Oslo", "days": 3}]
    assert first.stop_reason == "tool_use"

    answers = zip(reversed(calls), ("9 C", [text("18 C")]))
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": content} for call, content in answers]
    messages = [WEATHER_QUESTION, {"role": "assistant", "content": first.content}, user(results)]
    second = ask(messages, **options)
    assert second.content[-1].text == "It is 18 C and 9 C."
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first.usage) - 100
    counted = client.messages.count_tokens(model=MODEL, messages=messages, **options).input_tokens
    assert counted == prompt_tokens(second.usage)

    # The thinking came back, even if it was not shown.
    without_thought = [messages[0], {"role": "assistant", "content": calls}, messages[2]]
    shorter = client.messages.count_tokens(model=MODEL, messages=without_thought, **options).input_tokens
    assert counted - shorter == len("I need the tool.")


def test_each_way_to_stop_has_its_reason(ask):
    stopped = ask([user("Count from 3 to 12.")], stop_sequences=[", 9", ", 7"])
    assert stopped.content[0].text == "3, 4, 5, 6"
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", ", 7")
    cut = ask([SUM_QUESTION], max_tokens=4)
    assert (cut.content[0].text, cut.stop_reason, cut.usage.output_tokens) == ("37 +", "max_tokens", 4)
    warmed = ask([SUM_QUESTION], max_tokens=0)
    assert (warmed.content, warmed.stop_reason) == ([], "max_tokens")


def test_a_last_assistant_message_is_continued(ask):
    reply = ask([SUM_QUESTION, {"role": "assistant", "content": "37 + 58"}])
    assert reply.content[0].text == " = 95"


def test_parallel_calls_can_be_turned_off(ask):
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    reply = ask([WEATHER_QUESTION], tools=[TOOL], thinking=THINKING, tool_choice=choice)
    assert [block.input for block in reply.content[1:]] == [{"city": "Paris", "days": 3}]
    assert reply.stop_reason == "tool_use"


def test_a_schema_and_a_named_tool_are_enforced(client):
    reply = client.messages.parse(**GREEDY, messages=[SUM_QUESTION], output_format=Verdict)
    assert isinstance(reply.parsed_output, Verdict)
    tool = {"name": "judge", "input_schema": Verdict.model_json_schema()}
    choice = {"type": "tool", "name": "judge"}
    reply = client.messages.create(**GREEDY, messages=[SUM_QUESTION], tools=[TOOL, tool], tool_choice=choice)
    [call] = reply.content
    assert (call.name, reply.stop_reason) == ("judge", "tool_use") and Verdict(**call.input)


def test_a_request_with_all_of_an_agents_trimmings_is_served(client):
    with client.beta.messages.stream(
        **GREEDY | {"max_tokens": 32000},
        betas=["context-management-2025-06-27"],
        extra_query={"beta": "true"},
        system=[text("x-anthropic-billing-header: cc_version=1;", cache_control=CACHE)],
        messages=[user([text("What is the weather in Paris "), text("and Oslo for 3 days?", cache_control=CACHE)])],
        tools=[TOOL | {"cache_control": CACHE}, TOOL | {"name": "later", "defer_loading": True}],
        metadata={"user_id": json.dumps({"device_id": "a"})},
        thinking=THINKING | {"display": "omitted"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        output_config={"effort": "max"},
    ) as stream:
        reply = stream.get_final_message()
    assert [block.input["city"] for block in reply.content[1:]] == ["Paris", "Oslo"]


def test_errors_become_the_clients_exceptions(ask, client):
    with pytest.raises(anthropic.NotFoundError, match=MODEL) as caught:
        ask([SUM_QUESTION], model="another")
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "not_found_error")
    assert caught.value.request_id

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\] is an image"):
        ask([user([image])])

    long = [user("a" * 5000)]
    tokens = client.messages.count_tokens(model=MODEL, messages=long).input_tokens
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long: {tokens} tokens > 4095 maximum"):
        ask(long)
