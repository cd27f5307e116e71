"""Turns promptfoo's providers into targets and judges.

Settings are carried by name, so one that holds a key has no way across. The rest are listed.
"""

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from digline._util.secrets import looks_like_key, may_name_credential, reads_as_words
from digline.core.wording import join_names, shorten
from digline.importing.document import DATA_SUFFIXES, Gap, Node, collect_gap
from digline.importing.model import Configuration, Table
from digline.importing.templates import has_syntax
from digline.load.locations import Location
from digline.load.toml_suite import get_provider_form
from digline.providers.registry import find_provider
from digline.providers.vendors import VENDORS
from digline.run.usage import ModelPrice

_VENDORS = {
    **{name: name for name in ("openai", "anthropic", "bedrock")},
    **{vendor.name: vendor.name for vendor in VENDORS},
    "google": "gemini",
    "azureopenai": "azure",
}
_HOSTS = {
    "api.openai.com": "openai",
    **{urlsplit(vendor.host).netloc: vendor.name for vendor in VENDORS if vendor.host},
    "127.0.0.1:11434": "ollama",
}
_KINDS = ("chat", "completion", "messages", "responses", "converse", "embedding", "embeddings")
_OTHER_SERVICES = ("assistant", "image", "realtime", "audio", "moderation", "agents", "live", "kb", "video")
_ANY_SERVER = "litellm"
"""Speaks OpenAI's protocol, with a key and a URL of its own. So OpenAI's key goes to no other service."""

_RENAMED = {
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "max_new_tokens"), "max_tokens"),
    **dict.fromkeys(("maxOutputTokens", "maxTokens", "num_predict"), "max_tokens"),
    **dict.fromkeys(("stop_sequences", "stopSequences"), "stop"),
    "topP": "top_p",
    "topK": "top_k",
    "response_mime_type": "responseMimeType",
}
_JSON_MODES = {"response_format": {"type": "json_object"}, "responseMimeType": "application/json"}
_SAME = ("temperature", "max_tokens", "top_p", "top_k", "stop", "seed", "reasoning_effort", "region")
_IN_BODY = ("frequency_penalty", "presence_penalty", "thinking", "response_format", "reasoning")
_OF_ADDRESS = ("apiBaseUrl", "apiHost", "apiKey", "apiKeyEnvar")
_DEFAULT_JUDGES = {
    "openai": "gpt-5",
    "anthropic": "claude-sonnet-4-5",
    "gemini": "gemini-2.5-pro",
    "mistral": "mistral-large-latest",
}
"""promptfoo chooses the first of these whose key is set. The providers show which those are."""
_FREE = ModelPrice(0, 0)
_FROM_ENVIRONMENT = re.compile(
    r"\{\{\s*env\.(\w+)\s*(?:(?:\|\s*default\(|or)\s*(['\"])(.*?)\2\s*\)?\s*)?\}\}"
)


@dataclass
class Model:
    node: Node
    vendor: str
    name: str
    id: str = ""
    """As the configuration has it."""
    label: str | None = None
    settings: Table = field(default_factory=dict)
    notes: list[Gap] = field(default_factory=list)

    @property
    def coordinate(self) -> str:
        return f"{self.vendor}/{self.name}"


def read_models(config: Configuration) -> list[Model]:
    """Returns each provider that can be carried over, also of the files that are named."""
    root = config.root
    nodes = []
    for entry in root["targets" if root["providers"].value is None else "providers"].entries():
        with collect_gap(config.gaps):
            if entry.names_file and entry.text.endswith(DATA_SUFFIXES):
                for path in entry.find_files():
                    nodes += entry.open(path).entries()
            else:
                nodes.append(entry)
    models: list[Model] = []
    for node in nodes:
        with collect_gap(config.gaps):
            model = _read_model(node, root["env"])
            for other in models:
                is_elsewhere = other.settings.get("base_url") != model.settings.get("base_url")
                if other.vendor == model.vendor == _ANY_SERVER and is_elsewhere:
                    raise model.node.gap(
                        f"this server would be sent the key of the one at {other.node.place}"
                    )
            models.append(model)
    return models


def _read_model(node: Node, environment: Node) -> Model:
    """Reads a provider in any of its forms. `environment` is the configuration's `env`."""
    if node.names_file and node.text.endswith(DATA_SUFFIXES):
        node = node.load()
    if isinstance(node.value, str):
        node = node.holding({"id": node.value})
    elif "id" not in node.table and len(node.table) == 1:
        [name] = node.table
        node = node[name].holding({**node[name].table, "id": name})
    written = _fill(node["id"], environment)
    if written.startswith(("huggingface:chat:", "hf:chat:")):
        node = _spell_out_hugging_face(node, written.split(":", 2)[2])
    model = _read_id(node, _fill(node["id"], environment))
    if node["transform"].value:
        raise node["transform"].gap("this provider's `transform` is code")
    model.id = written
    if isinstance(node["label"].value, str):
        model.label = node["label"].value
    model.notes += node.list_unknown(("id", "label", "config", "prompts", "transform"))
    config = node["config"].load()
    _read_address(model, config, environment)
    _read_settings(model, config)
    return model


def _spell_out_hugging_face(node: Node, name: str) -> Node:
    """Returns the OpenAI-compatible provider that promptfoo makes of a Hugging Face chat model."""
    config = dict(node["config"].load().table)
    if (route := config.pop("inferenceProvider", None)) and ":" not in name:
        name += f":{route}"
    endpoint = config.pop("apiEndpoint", None)
    url = str(config.get("apiBaseUrl") or endpoint or "https://router.huggingface.co/v1")
    config |= {"apiBaseUrl": re.sub("/chat/completions/?$", "", url), "apiKeyEnvar": "HF_TOKEN"}
    return node.holding({**node.table, "id": f"openai:chat:{name}", "config": config})


def _fill(node: Node, environment: Node, *, is_url: bool = False) -> str:
    """Fills in `{{ env.NAME }}` as promptfoo would now. A URL reads the environment at each call instead."""

    def fill(match: re.Match[str]) -> str:
        if may_name_credential(match[1]) and not is_url:
            raise node.gap(f"`{match[1]}` may be a key, which is never copied")
        value = environment[match[1]].value
        if not is_url and (not value or has_syntax(str(value))):
            value = os.environ.get(match[1])
        value = value or match[3]
        if value and not has_syntax(str(value)):
            return str(value)
        if is_url:
            return f"${{DIGLINE_{match[1]}}}"
        raise node.gap(f"the provider depends on `{match[1]}`. Set it, and import again")

    return _FROM_ENVIRONMENT.sub(fill, node.text)


def _read_id(node: Node, text: str) -> Model:
    prefix, _, name = text.partition(":")
    kind, _, rest = name.partition(":")
    if prefix not in _VENDORS or kind in _OTHER_SERVICES:
        # Only its start is shown, since a URL or a command may hold a key.
        raise node.gap(f"the provider `{shorten(prefix)}:…` is no model that digline can call")
    model = Model(node, _VENDORS[prefix], rest if kind in _KINDS else name)
    if not model.name:
        model.name = node["config"]["model"].value
    if not isinstance(model.name, str) or not model.name.strip() or has_syntax(model.name):
        raise node.gap("the provider names no model")
    model.name = model.name.strip()
    if kind == "responses":
        model.settings["api"] = "responses"
    return model


def _read_address(model: Model, config: Node, environment: Node) -> None:
    """Sets the URL, and the vendor that it belongs to."""
    url = None
    given = config["apiBaseUrl"]
    if not given.value:
        given = environment[f"{model.vendor.upper()}_BASE_URL"]
    if config["apiHost"].value:
        given = config["apiHost"]
        url = "https://" + _fill(given, environment, is_url=True).removeprefix("https://")
        if model.vendor == "openai":
            url += "/v1"
    elif given.value:
        url = _fill(given, environment, is_url=True)
    own_key = config["apiKey"] if config["apiKey"].value else config["apiKeyEnvar"]
    usual_key = f"{model.vendor.upper()}_API_KEY"
    has_own_key = bool(own_key.value) and not re.search(rf"\b{usual_key}\b", str(own_key.value))
    if url:
        if _may_hold_key(url):
            url = f"${{DIGLINE_{model.vendor.upper()}_URL}}"
        for variable in re.findall(r"\$\{(\w+)\}", url):
            model.notes.append(given.gap(f"set `{variable}` for the provider's URL"))
        owner = _HOSTS.get(url.partition("://")[2].partition("/")[0])
        if model.vendor == "openai" and (owner or has_own_key):
            model.vendor = owner or _ANY_SERVER
        elif has_own_key and model.vendor == "anthropic":
            raise given.gap(f"this server has a key of its own, and would be sent `{usual_key}`")
        if owner != model.vendor or not url.startswith("https:"):
            model.settings["base_url"] = url
    if own_key.value:
        variable = f"{model.vendor.upper()}_API_KEY"
        model.notes.append(own_key.gap(f"a key is never copied. This provider reads `{variable}`"))


def _may_hold_key(url: str) -> bool:
    path = url.split("/")[3:]
    return bool(re.search("[@?]", url)) or any(
        looks_like_key(part) and not reads_as_words(part) for part in path
    )


def _read_settings(model: Model, config: Node) -> None:
    for key in config.table:
        with collect_gap(model.notes):
            _read_setting(model, _RENAMED.get(key, key), config[key])


def _read_setting(model: Model, key: str, node: Node) -> None:
    settings = model.settings
    if node.value is None or key in _OF_ADDRESS or (key == "model" and node.value == model.name):
        return
    if key in _SAME:
        settings[key] = [node.value] if key == "stop" and isinstance(node.value, str) else node.value
    elif key == "generationConfig":
        _read_settings(model, node)
    elif key in _JSON_MODES and node.value == _JSON_MODES[key]:
        settings["json_mode"] = True
    elif key in _IN_BODY and model.vendor != "bedrock":
        settings.setdefault("extra_body", {})[key] = node.load().value
    elif key == "tools":
        for entry in node.load().entries():
            with collect_gap(model.notes):
                tool = _read_tool(entry)
                settings.setdefault("tools", []).append(tool)
    elif key == "tool_choice" and node.value in ("auto", "required"):
        settings[key] = node.value
    elif key in ("systemInstruction", "instructions") and isinstance(node.value, str):
        settings["system"] = node.load().text
    else:
        raise node.gap(f"the setting `{shorten(key)}` is not carried over")


def _read_tool(node: Node) -> Table:
    if node["function"].value:
        node = node["function"]
    if node["name"].value is None or node["type"].value not in (None, "function", "custom"):
        kind = shorten(str(node["type"].value or next(iter(node.table), "")))
        raise node.gap(f"the model is not offered this `{kind}` tool: only named functions are carried")
    schema: Any = node["parameters"].value or node["input_schema"].value or {"type": "object"}
    return {"name": node["name"].text, "description": node["description"].value or "", "parameters": schema}


def build_target(model: Model) -> Table:
    """Returns a target's settings. What its provider would refuse goes to the notes."""
    provider = find_provider(model.vendor)
    form = get_provider_form(provider.target, provider.name)
    settings = {}
    for key, value in model.settings.items():
        location = Location(model.node.location.file)
        free = provider.pricing.override(model.name, _FREE)
        form.build({"prompt": "Hello", key: value}, location, {}, model=model.name, pricing=free)
        if location.problems:
            reason = location.problems[0].message.split(". ")[0].rstrip(".")
            model.notes.append(model.node["config"].gap(f"`{key}` is not carried over: {reason}"))
        else:
            settings[key] = value
    location = Location(model.node.location.file)
    target = form.build({"prompt": "Hello"}, location, {}, model=model.name)
    if target and list(target.case_problems([])):  # With no case, only the price can be wrong.
        settings["pricing"] = {"input_per_mtok": 0, "output_per_mtok": 0}
        reason = f"`{model.coordinate}` has no list price, and counts as free until you fill in its `pricing`"
        model.notes.append(model.node.gap(reason))
    return settings


def read_judge(node: Node, config: Configuration, kind: str) -> str | None:
    """Returns the `provider/model` of a grader. `kind` is `text` or `embedding`."""
    if isinstance(node.value, dict) and node.value.keys() & {"text", "embedding"}:
        node = node[kind]
    elif kind == "embedding" and "embed" not in str(node.value):
        return None  # promptfoo passes over a grader that cannot embed, too.
    if node.value is None:
        return None
    model = _read_model(node, config.root["env"])
    notes = config.gaps
    if model.settings.pop("base_url", None):
        if model.vendor == "openai":
            model.vendor = _ANY_SERVER  # Or else the cases would go to OpenAI.
        variable = f"{model.vendor.upper()}_BASE_URL"
        notes.append(node.gap(f"set `{variable}` to the URL of the judge, `{model.coordinate}`"))
    if model.settings:
        notes.append(node.gap(f"a judge has its default settings, so not this {join_names(model.settings)}"))
    notes += model.notes
    return model.coordinate


def choose_judge(assertion: Node, config: Configuration) -> str:
    """Returns the grader for an assertion that names none."""
    if not config.default_judge:
        vendors = {place.target["provider"].partition("/")[0] for place in config.environments.values()}
        vendor = next((name for name in _DEFAULT_JUDGES if name in vendors), "openai")
        config.default_judge = f"{vendor}/{_DEFAULT_JUDGES[vendor]}"
        config.gaps.append(assertion.gap(f"no grader is named, so `{config.default_judge}` judges"))
    return config.default_judge
