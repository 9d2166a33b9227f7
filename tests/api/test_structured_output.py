"""k3-nano knows no JSON, and when hot it writes noise, so whatever validates here is the masks' doing."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from harness import DRAFT, PATIENCE, WEATHER, ask, cpu_seconds, serving, wait_until

from chat import join_deltas

CHAT = "/v1/chat/completions"
CLOSE = 260


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def short(most):
    return {"type": "string", "maxLength": most}


CAT, DOG = (
    record(kind={"const": kind}, age={"type": "integer", "minimum": 0, "maximum": 30}) for kind in ("cat", "dog")
)
SCHEMAS = {
    "scalars": record(
        z={"type": "boolean"},
        n={"type": ["integer", "null"], "exclusiveMinimum": -3, "maximum": 250},
        x={"type": "number", "minimum": -1.5, "exclusiveMaximum": 2.25},
        e={"enum": ['a"\\\n', "déca", 1, None, [2]]},
    ),
    "strings": record(
        s={"type": "string", "minLength": 2, "maxLength": 5},
        p={"type": "string", "pattern": "^é[^a]/.{2}$"},
        d={"type": "string", "format": "date"},
        i={"type": "string", "format": "ipv4"},
    ),
    "arrays": record(
        a={"type": "array", "items": {"enum": [1, 2]}, "minItems": 1, "maxItems": 3},
        t={"type": "array", "prefixItems": [{"type": "null"}, short(2)], "items": False, "minItems": 1},
    ),
    "unions": record(
        pet={"oneOf": [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}]}, note={"anyOf": [short(3), {"type": "null"}]}
    )
    | {"$defs": {"cat": CAT, "dog": DOG}},
    "recursive": {
        "type": "object",
        "properties": {"next": {"$ref": "#"}, 'k"&é': {"const": 1}, "no": False},
        "required": ['k"&é'],
    },
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
# Noise would seldom end a string, a number or a list of calls.
ENDS = {str(token): 100 for token in (*b'",]}', CLOSE)}
HOT = {"temperature": 30, "seed": 1, "logit_bias": ENDS}
DRAFTERS = {
    "dspark": (
        "--speculative-algorithm",
        "DSPARK",
        "--speculative-draft-model-path",
        DRAFT,
        "--disable-speculative-trimming",
    ),
    "ngram": ("--speculative-algorithm", "NGRAM", "--disable-speculative-trimming"),
}


@pytest.fixture(scope="module", params=["plain", *DRAFTERS])
def server(request, plain):
    if request.param == "plain":
        yield plain
    else:
        with serving(*DRAFTERS[request.param]) as server:
            yield server
            assert server.metric("moat:spec_decode_num_accepted_tokens_total") > 0


def body(question="Hello", **options):
    return {"messages": [{"role": "user", "content": question}], "max_tokens": 1500, "temperature": 0} | options


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def check(text, schema):
    value = json.loads(text)
    jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())
    return value


def calls_of(choice):
    assert choice["finish_reason"] == "tool_calls", choice
    return [call["function"] for call in choice["message"]["tool_calls"]]


@pytest.mark.parametrize("name", SCHEMAS)
def test_sampled_content_meets_its_schema(server, name):
    choices = server.post(CHAT, body(response_format=as_format(SCHEMAS[name]), n=2, **HOT))["choices"]
    for choice in choices:
        assert choice["finish_reason"] == "stop"
        value = check(choice["message"]["content"], SCHEMAS[name])
        assert list(value)[: len(SCHEMAS[name]["required"])] == SCHEMAS[name]["required"]


@pytest.mark.parametrize("tool", TOOLS, ids=SCHEMAS)
def test_a_named_tool_is_called_once_with_valid_arguments(plain, tool):
    name = tool["function"]["name"]
    for choice in plain.post(CHAT, body(tools=[WEATHER, tool], tool_choice=named(name), n=3, **HOT))["choices"]:
        [call] = calls_of(choice)
        assert call["name"] == name
        check(call["arguments"], SCHEMAS[name])


def test_a_call_can_be_required(server):
    for choice in server.post(CHAT, body(tools=TOOLS[3:], tool_choice="required", n=2, **HOT))["choices"]:
        for call in calls_of(choice):
            check(call["arguments"], SCHEMAS[call["name"]])


def test_json_object_gives_an_object(server):
    for choice in server.post(CHAT, body(response_format={"type": "json_object"}, n=2, **HOT))["choices"]:
        check(choice["message"]["content"], {"type": "object"})


def test_greedy_replies_are_the_same_with_any_drafter_and_any_neighbours(server, plain):
    schema = record(sum={"enum": ["37 + 58 = 95", "I do not know"]})
    bodies = [
        body("What is 37 + 58?", response_format=as_format(schema)),
        body("What is the weather in Paris and Oslo for 3 days?", tools=[WEATHER], tool_choice=named("get_weather")),
        body("Count from 3 to 12."),
    ]

    def tokens(where, one):
        return where.post(CHAT, one | {"return_token_ids": True})["choices"][0]["token_ids"]

    with ThreadPoolExecutor() as pool:
        together = list(pool.map(lambda one: tokens(server, one), bodies))
    assert together == [tokens(plain, one) for one in bodies]
    streamed = join_deltas(server.stream(CHAT, bodies[0]))["message"]
    check(streamed["content"], schema)
    assert streamed["reasoning_content"]


def test_masks_leave_a_well_formed_reply_as_it_was(server):
    question = body(
        "What is the weather in Paris and 東京 for 3 days?", tools=[WEATHER], tool_choice=named("get_weather")
    )
    [call] = calls_of(server.post(CHAT, question)["choices"][0])
    assert json.loads(call["arguments"]) == {"city": "Paris", "days": 3}


@pytest.mark.parametrize("only", [1e-6, 0.3, -7.123456])
def test_a_range_may_hold_one_number(plain, only):
    schema = record(a={"type": "number", "minimum": only - 4e-7, "maximum": only})
    reply = plain.post(CHAT, body(response_format=as_format(schema), reasoning_effort="none"))
    assert check(reply["choices"][0]["message"]["content"], schema) == {"a": only}


def test_slow_schemas_hold_up_neither_other_requests_nor_the_stop(smollm2):
    """Each takes seconds with a real vocabulary."""

    def slow_question(number):
        schema = record(**{c: {"type": "string", "pattern": f"^[^{c}{number}]{{1,128}}$"} for c in "abcd"})
        tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
        return body(tools=[tool], response_format={"type": "json_object"}, max_tokens=1)

    with ThreadPoolExecutor(24) as pool, serving("--shutdown-timeout", 0, model=smollm2) as server:
        idle_seconds = cpu_seconds(server.process.pid)
        slow_replies = [pool.submit(server.send, CHAT, slow_question(number)) for number in range(24)]
        wait_until(lambda: cpu_seconds(server.process.pid) > idle_seconds + 0.5, "they are being compiled")
        server.post(CHAT, body(tools=[WEATHER], tool_choice="auto", max_tokens=1))
        assert ask(server, "POST", "/flush_cache")[0] == 200
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert any(isinstance(reply.exception(), OSError) for reply in slow_replies), "the server waited for them"


def test_masks_reach_every_rank():
    with serving("--tp-size", "2", "--pp-size", "2", *DRAFTERS["dspark"]) as server:
        question = body(response_format=as_format(SCHEMAS["arrays"]), reasoning_effort="none", n=2, **HOT)
        for choice in server.post(CHAT, question)["choices"]:
            check(choice["message"]["content"], SCHEMAS["arrays"])


def test_the_token_limit_cuts_exactly(server):
    reply = server.post(
        CHAT, body(response_format=as_format(SCHEMAS["scalars"]), reasoning_effort="none", max_tokens=5)
    )
    assert (reply["choices"][0]["message"]["content"], reply["choices"][0]["finish_reason"]) == ('{"z":', "length")
    assert reply["usage"]["completion_tokens"] == 5


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        (record(a={"not": {"type": "null"}}), "#/properties/a/not is not supported"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "text"}, "#/type must be"),
        ({"$ref": "#/$defs/missing"}, "must point into the same schema"),
        ({"$ref": "other.json"}, "must point into the same schema"),
        ({"$ref": "#"}, "Circular"),
        ({"anyOf": [{"type": "integer"}], "minimum": 3}, "beside anyOf"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "may overlap"),
        ({"type": "string", "enum": [1]}, "allows no value"),
        ({"const": 10**30}, "64 bits"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"type": "number", "minimum": 1e-9, "maximum": 1e-7}, "six decimals"),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1e-7}, "six decimals"),
        ({"type": "number", "exclusiveMinimum": 0.3, "exclusiveMaximum": 0.300001}, "six decimals"),
        ({"type": "string", "format": "date", "maxLength": 10}, "#/format is not supported beside"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"type": "string", "pattern": "^(?=a)a$"}, "ookahead"),
        ({"type": "string", "pattern": '^"$'}, "needs a quote"),
        ({"type": "string", "pattern": "("}, "cannot be enforced"),
        ({"type": "string", "pattern": "^.{1,500}$"}, "count over 128"),
        ({"type": "string", "pattern": "^(a[^b]{30}){30}$"}, "limit of 512"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(plain, schema, complaint):
    status, text = plain.send(CHAT, body(response_format=as_format(schema)))
    assert status == 400 and complaint in json.loads(text)["error"]["message"], text
    assert "ookahead" not in plain.log()


@pytest.mark.parametrize("option", [{"ignore_eos": True}, {"min_tokens": 50}])
def test_options_that_outrun_the_schema_are_refused(plain, option):
    status, text = plain.send(CHAT, body(response_format={"type": "json_object"}, **option))
    assert status == 400 and next(iter(option)) in text
