"""The official client against the binary. tests/project has the same client against ./run.sh."""

import json

import openai
import pytest
from harness import MODEL, NANO, WEATHER

# The client marks text completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

WEATHER_QUESTION = {"role": "user", "content": "What is the weather in Paris and Oslo for 3 days?"}
SUM_QUESTION = {"role": "user", "content": "What is 37 + 58?"}


@pytest.fixture
def client(plain):
    http = openai.DefaultHttpxClient(trust_env=False)
    url = f"http://127.0.0.1:{plain.port}/v1"
    with openai.OpenAI(base_url=url, api_key="none", http_client=http, max_retries=0) as client:
        yield client


def test_a_streamed_conversation_has_reasoning_calls_and_usage(client):
    messages = [WEATHER_QUESTION]

    def turn():
        options = {"tools": [WEATHER], "temperature": 0, "stream_options": {"include_usage": True}}
        with client.chat.completions.stream(model=MODEL, messages=messages, **options) as stream:
            return stream.until_done().current_completion_snapshot

    first = turn()
    message = first.choices[0].message
    assert (first.choices[0].finish_reason, message.reasoning_content) == ("tool_calls", "I need the tool.")
    assert [json.loads(call.function.arguments)["city"] for call in message.tool_calls] == ["Paris", "Oslo"]
    messages.append(message)
    for call, result in zip(message.tool_calls, ("18 C", "9 C")):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    second = turn()
    assert second.choices[0].message.content == "It is 18 C and 9 C."
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 100


def test_parallel_calls_can_be_turned_off(client):
    options = {"tools": [WEATHER], "temperature": 0, "parallel_tool_calls": False}
    [choice] = client.chat.completions.create(model=MODEL, messages=[WEATHER_QUESTION], **options).choices
    assert choice.finish_reason == "tool_calls"
    assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == [{"city": "Paris", "days": 3}]


def test_each_token_of_a_chat_is_counted_and_scored(client, plain):
    options = {"temperature": 0, "logprobs": True, "top_logprobs": 2}
    reply = client.chat.completions.create(model=MODEL, messages=[SUM_QUESTION], **options)
    scores = reply.choices[0].logprobs.content
    assert reply.usage.prompt_tokens == plain.post("/tokenize", {"messages": [SUM_QUESTION]})["count"]
    assert reply.usage.completion_tokens == len(scores)
    assert b"37 + 58 = 95" in b"".join(bytes(score.bytes) for score in scores)
    for score in scores:
        best, second = score.top_logprobs
        assert (best.token, best.logprob) == (score.token, score.logprob) and second.logprob <= best.logprob <= 0


def test_choices_differ_and_a_seed_repeats_them(client):
    def texts():
        reply = client.completions.create(model=MODEL, prompt="def ", n=3, seed=5, temperature=1.5, max_tokens=24)
        return [choice.text for choice in reply.choices]

    first = texts()
    assert len(set(first)) == 3 and texts() == first


def test_an_evaluation_harness_can_score_text_with_the_servers_own_tokenizer(plain):
    """The requests that lm-eval's local-completions makes."""

    def encode(text):
        return plain.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]

    [eos] = encode(json.loads(plain.text("/tokenizer_info"))["eos_token"])
    assert eos == json.loads((NANO / "config.json").read_text())["eos_token_id"]
    prompts = [[eos, *encode(text)] for text in ("return None", "return Nqz")]
    body = {"prompt": prompts, "temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
    scores = [choice["logprobs"]["token_logprobs"] for choice in plain.post("/v1/completions", body)["choices"]]
    assert [len(one) for one in scores] == [len(prompt) + 1 for prompt in prompts]
    assert sum(scores[0][1:-1]) > sum(scores[1][1:-1])


def test_errors_become_the_clients_exceptions(client):
    with pytest.raises(openai.NotFoundError, match=MODEL):
        client.completions.create(model="another", prompt="a")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    with pytest.raises(openai.BadRequestError, match="images are not supported") as caught:
        client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": [image]}], stream=True)
    assert caught.value.param == "messages[0].content[0]"
