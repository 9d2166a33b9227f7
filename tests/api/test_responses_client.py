"""OpenAI's official client against the binary's Responses API."""

import json

import openai
import pydantic
import pytest
from harness import MODEL, WEATHER

TOOL = {"type": "function", **WEATHER["function"]}
WEATHER_QUESTION = {"role": "user", "content": "What is the weather in Paris and Oslo for 3 days?"}
GREEDY = {"model": MODEL, "temperature": 0}


@pytest.fixture
def client(plain):
    http = openai.DefaultHttpxClient(trust_env=False)
    options = {"api_key": "none", "http_client": http, "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"http://127.0.0.1:{plain.port}/v1", **options) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(client, request):
    def ask(items, **options):
        options = GREEDY | {"input": items} | options
        if request.param == "whole":
            return client.responses.create(**options)
        with client.responses.stream(**options) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        reply = events[-1].response
        assert events[-1].type == f"response.{reply.status}"
        assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == reply.output_text
        return reply

    return ask


def test_a_reply_has_reasoning_text_and_usage(ask):
    reply = ask("What is 37 + 58?", metadata={"run": "7"})
    reasoning, message = reply.output
    assert reasoning.content[0].text == "7 + 8 = 15, 3 + 5 + 1 = 9."
    assert (reply.output_text, reply.status, message.status) == ("37 + 58 = 95", "completed", "completed")
    assert (reply.id[:5], reply.model, reply.metadata, reply.temperature) == ("resp_", MODEL, {"run": "7"}, 0)
    assert reply.usage.output_tokens_details.reasoning_tokens == len(reasoning.content[0].text)
    assert reply.usage.total_tokens == reply.usage.input_tokens + reply.usage.output_tokens


def test_a_conversation_has_calls_and_cached_tokens(ask, client):
    first = ask([WEATHER_QUESTION], tools=[TOOL])
    calls = first.output[1:]
    assert [(call.name, json.loads(call.arguments)["city"]) for call in calls] == [
        ("get_weather", "Paris"),
        ("get_weather", "Oslo"),
    ]
    answers = zip(reversed(calls), ("9 C", [{"type": "input_text", "text": "18 C"}]))
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": text} for call, text in answers]
    items = [WEATHER_QUESTION, *first.output, *results]
    second = ask(items, tools=[TOOL])
    assert second.output_text == "It is 18 C and 9 C."
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 100
    counted = client.responses.input_tokens.count(model=MODEL, input=items, tools=[TOOL])
    assert counted.input_tokens == second.usage.input_tokens


def test_a_past_answer_can_be_sent_back(ask):
    opening = {"role": "user", "content": "My name is Mirela."}
    reply = ask([opening, *ask([opening]).output, {"role": "user", "content": "What is my name?"}])
    assert reply.output_text == "Your name is Mirela."


def test_the_token_limit_makes_a_response_incomplete(ask):
    reply = ask("What is 37 + 58?", reasoning={"effort": "none"}, max_output_tokens=4)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (reply.output_text, [item.status for item in reply.output]) == ("37 +", ["incomplete"])


def test_a_schema_and_a_named_tool_are_enforced(client):
    class Verdict(pydantic.BaseModel, extra="forbid"):
        is_right: bool

    reply = client.responses.parse(**GREEDY, input="What is 37 + 58?", text_format=Verdict)
    assert isinstance(reply.output_parsed, Verdict)
    tool = {"type": "function", "name": "judge", "parameters": Verdict.model_json_schema()}
    choice = {"type": "function", "name": "judge"}
    call = client.responses.create(**GREEDY, input="Hello", tools=[TOOL, tool], tool_choice=choice).output[-1]
    assert call.name == "judge" and Verdict.model_validate_json(call.arguments)


def test_a_request_with_all_of_an_agents_trimmings_is_served(ask):
    question = [{"type": "input_text", "text": WEATHER_QUESTION["content"]}]
    reply = ask(
        [{"type": "message", "id": "msg_1", "role": "user", "content": question}],
        tools=[TOOL],
        tool_choice="auto",
        parallel_tool_calls=False,
        reasoning={"summary": "auto"},
        store=False,
        include=["reasoning.encrypted_content"],
        prompt_cache_key="thread",
        extra_body={"client_metadata": {"turn_id": "1"}},
    )
    reasoning, call = reply.output
    assert reasoning.summary[0].text == "I need the tool." and reasoning.encrypted_content
    assert (json.loads(call.arguments), call.status) == ({"city": "Paris", "days": 3}, "completed")


def test_errors_become_the_clients_exceptions(ask):
    with pytest.raises(openai.NotFoundError, match=MODEL):
        ask("Hello", model="another")
    with pytest.raises(openai.BadRequestError, match="send the whole conversation") as caught:
        ask("Hello", previous_response_id="resp_1")
    assert caught.value.param == "previous_response_id"
    with pytest.raises(openai.BadRequestError) as caught:
        ask("a" * 5000)
    assert (caught.value.param, caught.value.code) == ("input", "context_length_exceeded")
