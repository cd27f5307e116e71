"""What particular services need: OpenAI's own host, Azure, Gemini, OpenRouter and Bedrock."""

import json
import sys
from functools import partial

import pytest

from digline.calls.connections import ClientCache
from digline.core.calls import CallError
from digline.providers.openai import OPENAI_PRICING
from digline.run.usage import ModelPrice
from tests.support.gateway_errors import LASTING, PASSING, gemini_429, inside_200
from tests.support.models import KEY, needs_converse_field, on
from tests.support.server import Reply, in_turn

SCHEMA = {"type": "object"}


@pytest.fixture(params=["built", "given"])
def client(request, models):
    """No settings, or those that give the target the author's own client."""
    import openai

    if request.param == "built":
        yield {}
    else:
        with openai.OpenAI() as own:
            yield {"client": own}


@on("chat", "anthropic")
@pytest.mark.parametrize("fault", [*PASSING.values(), Reply(status=409)], ids=[*PASSING, "409"])
def test_a_gateway_s_passing_fault_is_retried(models, target, case, waits, fault):
    models.script = in_turn(fault, "At nine.")
    assert target()(case).output == "At nine."
    assert (len(models.asked), len(waits)) == (2, 1)


@on("chat")
@pytest.mark.parametrize("fault", LASTING)
def test_a_gateway_s_lasting_fault_is_not(models, target, case, waits, fault):
    reply, words, systemic = LASTING[fault]
    models.script = in_turn(reply)
    with pytest.raises(CallError, match=words) as caught:
        target()(case)
    assert (len(models.asked), caught.value.systemic) == (1, systemic)


@on("chat")
def test_the_delay_in_gemini_s_body_is_waited_for(models, target, case, waits):
    models.script = in_turn(gemini_429(delay="50s"), "At nine.")
    assert target()(case).output == "At nine."
    assert 30 < waits[0] <= 50


@on("chat")
def test_an_error_inside_a_200_counts_as_its_status(models, target, case, waits, client):
    cut = {"message": {"content": "At"}, "finish_reason": "error", "error": {"code": 502}}
    models.script = in_turn(inside_200(429), inside_200(502), Reply({"choices": [cut]}), "At nine.")
    assert target(retries=3, **client)(case).output == "At nine."
    models.script = in_turn(inside_200(402, "Insufficient credits"))
    with pytest.raises(CallError, match=r"200 .* with the error 402.*Insufficient credits.*used up"):
        target(**client)(case)
    assert len(models.asked) == 5


@pytest.mark.parametrize(
    ("protocol", "path"),
    [("chat", "chat/completions"), ("responses", "responses"), ("anthropic", "v1/messages")],
)
def test_the_query_of_a_base_url_stays_after_the_path(models, target, case, path):
    target(base_url=f"{models.url}/openai/deployments/tern?api-version=2024-10-21")(case)
    [request] = models.requests
    assert request.path == f"/openai/deployments/tern/{path}?api-version=2024-10-21"
    assert request.headers["api-key"] == KEY


@on("chat")
def test_the_author_s_own_azure_client_signs_in_with_its_token(models, target, case):
    import openai

    settings = {"azure_endpoint": models.url, "api_version": "2024-10-21"}
    with openai.AzureOpenAI(**settings, azure_ad_token_provider=lambda: "entra") as own:
        assert target(client=own)(case).output == "At nine."
    [request] = models.requests
    assert request.path == "/openai/deployments/gpt-5.6-sol/chat/completions?api-version=2024-10-21"
    assert request.headers["Authorization"] == "Bearer entra"


@on("chat")
@pytest.mark.parametrize("model", ["gemini-2.5-flash", "llama3.2", "anthropic/claude-haiku-4.5"])
def test_another_vendor_s_model_is_called_once_it_has_a_price(models, target, case, model):
    with pytest.raises(CallError, match="no price is known"):
        target(model=model)(case)
    response = target(model=model, pricing=OPENAI_PRICING.override(model, ModelPrice(1, 2)))(case)
    assert ([each.model for each in models.asked], response.cost_usd > 0) == ([model], True)


@on("chat")
@pytest.mark.parametrize(
    ("base_url", "settings", "store"),
    [
        (None, {}, False),
        ("https://eu.api.openai.com/v1", {}, False),
        (None, {"extra_body": {"store": True}}, True),
        ("https://api.openai.com.example/v1", {}, None),
    ],
)
def test_storing_is_off_at_openai_s_own_host(target, case, monkeypatch, base_url, settings, store):
    import openai

    sent = []
    httpx = sys.modules[openai.DefaultHttpxClient.__base__.__module__]  # `httpx2` in newer SDKs.

    def answer(request):
        sent.append(json.loads(request.content).get("store"))
        return httpx.Response(
            200, json={"choices": [{"message": {"content": "At nine."}, "finish_reason": "stop"}]}
        )

    offline = partial(openai.DefaultHttpxClient, transport=httpx.MockTransport(answer))
    monkeypatch.setattr(openai, "DefaultHttpxClient", offline)
    monkeypatch.setattr("digline.providers.sdk._clients", ClientCache(size=1))
    monkeypatch.delenv("OPENAI_BASE_URL")
    target(base_url=base_url, **settings)(case)
    with openai.OpenAI(base_url=base_url, http_client=offline()) as own:
        target(client=own, **settings)(case)
    assert sent == [store, store]


@on("responses")
def test_extra_body_joins_the_tables_that_digline_sends(models, target, case, client):
    extra = {"text": {"verbosity": "low"}, "reasoning": {"summary": "auto"}}
    target(extra_body=extra, response_schema=SCHEMA, reasoning_effort="low", **client)(case)
    body = models.asked[0].body
    assert (body["text"]["verbosity"], body["text"]["format"]["schema"]) == ("low", SCHEMA)
    assert body["reasoning"] == {"summary": "auto", "effort": "low"}


@on("chat", "responses")
def test_extra_body_wins_where_both_set_a_field(models, target, case, protocol):
    extra = {"response_format": {"type": "json_object"}, "reasoning": {"effort": "high"}}
    target(extra_body=extra, response_schema=SCHEMA, reasoning_effort="low")(case)
    assert {key: models.asked[0].body[key] for key in extra} == extra


@on("anthropic")
def test_the_author_s_own_anthropic_client_takes_a_large_cap(models, target, case):
    import anthropic

    with anthropic.Anthropic() as own:
        assert target(client=own, max_tokens=32_000)(case).output == "At nine."
    assert models.asked[0].body["max_tokens"] == 32_000


@on("bedrock")
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("guardrailConfig", {"guardrailIdentifier": "g1", "guardrailVersion": "1"}),
        ("serviceTier", {"type": "flex"}),
    ],
)
def test_converse_s_own_fields_are_not_sent_as_the_model_s(models, target, case, field, value):
    needs_converse_field(field)
    target(extra_body={field: value, "top_k": 5})(case)
    body = models.asked[0].body
    assert (body[field], body["additionalModelRequestFields"]) == (value, {"top_k": 5})


@on("bedrock")
def test_bedrock_s_output_config_joins_the_response_schema(models, target, case):
    needs_converse_field("outputConfig")
    target(extra_body={"outputConfig": {"effort": "low"}}, response_schema=SCHEMA)(case)
    structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(SCHEMA)}}
    text_format = {"type": "json_schema", "structure": structure}
    assert models.asked[0].body["outputConfig"] == {"effort": "low", "textFormat": text_format}


@on("bedrock")
def test_a_field_that_boto3_lacks_asks_for_an_upgrade(models, target, case):
    import boto3

    own = boto3.Session().client("bedrock-runtime", endpoint_url=models.url)
    own.meta.service_model.operation_model("Converse").input_shape.members.pop("outputConfig", None)
    with pytest.raises(CallError, match=r"knows no `outputConfig`.*upgrade boto3.*`response_schema`"):
        target(client=own, response_schema=SCHEMA)(case)
    with pytest.raises(CallError, match="knows no `id` in `guardrailConfig`") as caught:
        target(extra_body={"guardrailConfig": {"id": "g1"}})(case)
    assert (caught.value.systemic, models.asked) == (True, [])
