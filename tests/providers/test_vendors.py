"""The vendors that speak OpenAI's protocol, by what a server receives from each."""

import pickle
import sys
from unittest.mock import ANY

import genai_prices
import pytest

from digline.core import Usage
from digline.core.calls import CallError
from digline.core.errors import Refusal
from digline.providers import find_provider
from digline.providers.registry import make_embedder
from digline.targets import ModelPrice
from tests.support.embeddings import serve_embeddings
from tests.support.models import KEY, VENDORS, Says
from tests.support.server import Reply, Server, in_turn

GRADE = '{"score": 1, "supported": 1, "total": 2, "reason": "So."}'
OPENAI_VARIABLES = ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET", "API_VERSION")

every_vendor = pytest.mark.parametrize("name", VENDORS)


@pytest.fixture
def make_target(prompt):
    def make(name, model="tern", **settings):
        provider = find_provider(name)
        pricing = provider.pricing.override("tern", ModelPrice(1, 2))
        return provider.target(prompt_file=prompt, model=model, pricing=pricing, **settings)

    return make


@pytest.fixture
def foreign_settings(models, monkeypatch):
    """Marks every key, and all that the SDK reads, with the word `foreign`."""
    for variable in OPENAI_VARIABLES:
        monkeypatch.setenv(f"OPENAI_{variable}", f"foreign-{variable}")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{models.url}/foreign")
    headers = ("Authorization", "authorization", "api-key", "X-Gateway", "User-Agent")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "\n".join(f"{header}: foreign" for header in headers))
    for name in VENDORS:
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f"foreign-{name}")


def describe_all(requests):
    return "".join(f"{request.path} {request.headers} {request.body}" for request in requests)


@every_vendor
def test_a_vendor_gets_its_own_key_and_nothing_of_another_s(
    models, foreign_settings, monkeypatch, make_target, case, name
):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", f"own-key-of-{name}")
    models.script = lambda asked: GRADE
    provider = find_provider(name)
    assert make_target(name)(case).metadata["config"]["provider"] == name
    assert provider.judge(model="tern")("Grade it.").score == 1
    assert provider.claim_judge(model="tern")("Count them.").total == 2
    sent = [request.headers.get_all("Authorization") for request in models.requests]
    assert sent == [[f"Bearer own-key-of-{name}"]] * 3
    assert "foreign" not in describe_all(models.requests)


@every_vendor
def test_without_its_own_key_a_vendor_borrows_none(
    models, foreign_settings, monkeypatch, make_target, case, name
):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", " ")
    if name in ("ollama", "litellm"):
        assert make_target(name)(case).output == "At nine."
        assert "foreign" not in describe_all(models.requests)
    else:
        with pytest.raises(CallError, match=f"{name}/tern needs a key: set `{name.upper()}_API_KEY`"):
            make_target(name).preflight([case])
        assert not models.requests


@every_vendor
def test_an_embedder_is_kept_apart_too_or_refused(foreign_settings, monkeypatch, name):
    if name in ("groq", "deepseek"):
        with pytest.raises(Refusal, match=f"`{name}` has no embedder"):
            make_embedder(f"{name}/tern")
        return
    with Server(serve_embeddings(lambda texts: [[len(text), 1] for text in texts])) as server:
        monkeypatch.setenv(f"{name.upper()}_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f"own-key-of-{name}")
        assert list(map(list, make_embedder(f"{name}/tern")(["a", "bb"]))) == [[1, 1], [2, 1]]
        find_provider(name).embedder("tern", dimensions=2)(["a"])
    assert server.requests[0].headers["Authorization"] == f"Bearer own-key-of-{name}"
    assert "foreign" not in describe_all(server.requests)
    assert server.requests[1].json["output_dimension" if name == "mistral" else "dimensions"] == 2


def test_openai_still_gets_its_own_settings_after_a_vendor_was_called(models, monkeypatch, make_target, case):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-harbour")
    monkeypatch.setenv("GROQ_API_KEY", "own-key-of-groq")
    make_target("groq")(case)
    make_target("openai")(case)
    sent = [
        (request.headers["Authorization"], request.headers["OpenAI-Organization"])
        for request in models.requests
    ]
    assert sent == [("Bearer own-key-of-groq", None), (f"Bearer {KEY}", "org-harbour")]


def test_a_key_under_its_other_name_is_read_at_each_call_and_masked(models, monkeypatch, make_target, case):
    monkeypatch.delenv("GEMINI_API_KEY")
    for key in ("first-google-key", "second-google-key"):
        monkeypatch.setenv("GOOGLE_API_KEY", key)
        models.script = in_turn(Reply({"error": {"message": f"{key} is not valid"}}, status=401))
        with pytest.raises(CallError, match="is not valid") as caught:
            make_target("gemini")(case)
        assert models.requests[-1].headers["Authorization"] == f"Bearer {key}"
        assert key not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("deepseek", "https://api.deepseek.com"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("groq", "https://api.groq.com/openai/v1"),
        ("litellm", "http://localhost:4000"),
        ("mistral", "https://api.mistral.ai/v1"),
        ("ollama", "http://localhost:11434/v1"),
        ("openrouter", "https://openrouter.ai/api/v1"),
    ],
)
def test_a_vendor_has_a_url_of_its_own(monkeypatch, make_target, name, url):
    monkeypatch.delenv(f"{name.upper()}_BASE_URL")
    assert make_target(name).endpoint() == url  # Nothing is sent.


@pytest.mark.parametrize(
    ("name", "variable", "suffix", "path"),
    [
        ("ollama", "OLLAMA_BASE_URL", "", "/v1/chat/completions"),
        ("ollama", "OLLAMA_BASE_URL", "/behind/a/proxy/", "/behind/a/proxy/chat/completions"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "/", "/openai/v1/chat/completions"),
        (
            "azure",
            "AZURE_BASE_URL",
            "?api-version=1",
            "/openai/deployments/tern/chat/completions?api-version=1",
        ),
    ],
)
def test_a_url_with_no_path_gets_the_vendor_s(
    models, monkeypatch, make_target, case, name, variable, suffix, path
):
    monkeypatch.delenv(f"{name.upper()}_BASE_URL")
    monkeypatch.setenv(variable, models.url + suffix)
    make_target(name)(case)
    assert models.requests[0].path == path
    assert models.requests[0].headers["api-key"] == (KEY if "api-version" in path else None)


def test_azure_with_no_resource_does_not_fall_back_on_openai_s_url(models, monkeypatch, make_target, case):
    monkeypatch.delenv("AZURE_BASE_URL")
    with pytest.raises(CallError, match="set `AZURE_BASE_URL`"):
        make_target("azure")(case)
    assert not models.requests


@every_vendor
def test_the_cap_has_the_vendor_s_name_and_nothing_unasked_is_sent(models, make_target, case, name):
    make_target(name, max_tokens=64)(case)
    cap = "max_completion_tokens" if name in ("azure", "groq", "litellm") else "max_tokens"
    assert models.asked[0].body == {"model": "tern", "messages": ANY, cap: 64}


def test_mistral_s_seed_goes_beside_the_extra_fields(models, make_target, case):
    make_target("mistral", seed=0, extra_body={"safe_prompt": True})(case)
    assert models.asked[0].body == {"model": "tern", "messages": ANY, "random_seed": 0, "safe_prompt": True}


def test_a_setting_that_would_fail_every_call_is_refused_before_any(make_target):
    with pytest.raises(Refusal, match="Gemini does not accept `seed`"):
        make_target("gemini", seed=0)
    with pytest.raises(Refusal, match=r"DeepSeek does not accept `response_schema`.*`json_mode`"):
        make_target("deepseek", response_schema={"type": "object"})
    with pytest.raises(Refusal, match="DeepSeek does not accept `enforce_schema`"):
        find_provider("deepseek").judge("tern", enforce_schema=True)


def reply(model="tern", **counts):
    choice = {"message": {"content": "At nine."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, **counts}
    return Reply({"model": model, "choices": [choice], "usage": usage})


@pytest.mark.parametrize(
    ("name", "model", "listed_as"),
    [
        ("azure", "gpt-5.6-sol", "azure"),
        ("deepseek", "deepseek-chat", "deepseek"),
        ("gemini", "gemini-2.5-flash", "google"),
        ("groq", "openai/gpt-oss-20b", "groq"),
        ("litellm", "claude-haiku-4-5", "anthropic"),
        ("mistral", "mistral-small-latest", "mistral"),
        ("openrouter", "anthropic/claude-haiku-4.5", "openrouter"),
    ],
)
def test_a_call_costs_what_the_vendor_s_list_says(models, make_target, case, name, model, listed_as):
    # Gemini counts its thinking in the total alone.
    models.script = in_turn(reply(model, total_tokens=1400))
    counts = genai_prices.Usage(input_tokens=1000, output_tokens=400)
    listed = genai_prices.calc_price(counts, model, provider_id=listed_as).total_price
    assert make_target(name, model)(case).cost_usd == pytest.approx(float(listed))


@pytest.mark.parametrize("name", ["deepseek", "gemini", "groq", "litellm", "mistral"])
def test_an_unlisted_model_is_refused(make_target, case, name):
    [problem] = make_target(name, "skua").case_problems([case])
    assert "no price is known for the model `skua`" in problem


def test_ollama_is_free_without_the_price_list_unless_a_price_is_declared(monkeypatch, make_target, case):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert make_target("ollama", "llama3.2")(case).cost_usd == 0
    assert make_target("ollama")(case).cost_usd == pytest.approx(280e-6)


def test_openrouter_needs_no_list_price_and_is_never_assumed_free(models, make_target, case):
    target = make_target("openrouter", "skua/small:free")
    target.preflight([case])
    models.script = in_turn(reply(cost=0.25), reply(cost=0), reply())
    assert [target(case).cost_usd for _ in range(3)] == [0.25, 0, None]


def test_a_deployment_costs_what_the_model_that_answered_does_unless_declared(models, make_target, case):
    expected = find_provider("azure").pricing.cost("gpt-5.6-sol", Usage(1000, 100))
    models.script = lambda asked: reply("gpt-5.6-sol")
    costs = [make_target("azure", name)(case).cost_usd for name in ("production", "gpt-4.1-nano", "tern")]
    assert costs == pytest.approx([expected, expected, 1200e-6])
    models.script = lambda asked: reply("skua")
    assert make_target("azure", "production")(case).cost_usd is None


def test_gemini_s_filter_is_known_with_a_detail_and_with_no_message(models, make_target, case):
    blocked = Reply({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]})
    models.script = in_turn(Says("At ni", "content_filter: RECITATION"), blocked)
    assert make_target("gemini")(case).metadata["finish"] == "filtered"
    with pytest.raises(CallError, match=r"PROHIBITED_CONTENT.*was filtered"):
        make_target("gemini")(case)


def test_a_vendor_s_target_can_be_subclassed(models, prompt, case):
    class Shouting(find_provider("ollama").target):
        def parse(self, text):
            return text.upper()

    assert Shouting(prompt, "llama3.2")(case).output == "AT NINE."


def test_a_vendor_s_judge_can_go_to_another_process():
    judge = find_provider("groq").judge("tern", seed=1)
    assert pickle.loads(pickle.dumps(judge)).config == {"api": "chat", "seed": 1}
