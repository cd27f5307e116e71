"""The vendors that speak OpenAI's protocol, as rows of one table.

Each row becomes a provider whose classes derive from OpenAI's. They use the `openai` SDK, which fills in
whatever it is not given from the `OPENAI_` variables. So it is always given a URL and a key, and the headers
that it would send are replaced: nothing meant for OpenAI reaches another vendor.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar
from urllib.parse import quote, urlsplit

from digline.core.calls import CallError
from digline.core.errors import Problem
from digline.core.files import IMAGE_TYPES, PDF
from digline.core.values import Usage
from digline.providers.openai import (
    OPENAI_FILE_LIMITS,
    OpenAIClaimJudge,
    OpenAIEmbedder,
    OpenAIJudge,
    OpenAITarget,
    PdfPart,
)
from digline.providers.registry import Provider
from digline.providers.sdk import ApiKeyCaller
from digline.run.usage import ModelPrice, NoPriceList, Pricing, UnknownPrice
from digline.targets.model import Completion, CompletionReader


class _FreeUnlessDeclared(Pricing):
    def price(self, model: str, usage: Usage | None = None) -> ModelPrice:
        return self.prices.get(model) or ModelPrice(0, 0)


@dataclass(frozen=True, slots=True)
class Vendor:
    """How one vendor is reached and priced, and where it departs from OpenAI."""

    title: str
    host: str | None
    """None where each customer has their own."""
    path: str = ""
    _: KW_ONLY
    pricing: Pricing | None = None
    """Left out, it is the list under the vendor's name."""
    key_variables: tuple[str, ...] = ()
    """Those that the vendor's own tools read, besides `<NAME>_API_KEY`."""
    url_variables: tuple[str, ...] = ()
    """Likewise, besides `<NAME>_BASE_URL`."""
    needs_key: bool = True
    has_embeddings: bool = True
    has_deployments: bool = False
    """Whether `model` is a name that the customer chose. Only the reply then says which model it is."""
    reports_cost: bool = False
    renames: Mapping[str, str] = field(default_factory=dict)
    """The vendor's own names for fields of a request."""
    rejects: Mapping[str, str] = field(default_factory=dict)
    """The settings that it would fail every request for, each with what to do."""
    file_limits: Mapping[str, float] = field(default_factory=OPENAI_FILE_LIMITS.copy)
    pdf_part: PdfPart = "file"

    @property
    def name(self) -> str:
        return self.title.lower()


_OLD_CAP = {"max_completion_tokens": "max_tokens"}
_STILL_IMAGES = ("image/png", "image/jpeg", "image/webp")

VENDORS = (
    Vendor(
        "Azure",
        None,
        "/openai/v1",
        key_variables=("AZURE_OPENAI_API_KEY",),
        url_variables=("AZURE_OPENAI_ENDPOINT",),
        has_deployments=True,
    ),
    Vendor(
        "DeepSeek",
        "https://api.deepseek.com",
        has_embeddings=False,
        renames=_OLD_CAP,
        rejects=dict.fromkeys(("response_schema", "enforce_schema"), "Use `json_mode` in its place."),
        file_limits=dict.fromkeys(IMAGE_TYPES, 32),
    ),
    Vendor(
        "Gemini",
        "https://generativelanguage.googleapis.com",
        "/v1beta/openai",
        pricing=Pricing(listed_as="google"),
        key_variables=("GOOGLE_API_KEY",),
        renames=_OLD_CAP,
        rejects={"seed": "Remove it."},
        file_limits={**dict.fromkeys(_STILL_IMAGES, 15), PDF: 50},
        pdf_part="image_url",
    ),
    Vendor(
        "Groq",
        "https://api.groq.com",
        "/openai/v1",
        has_embeddings=False,
        file_limits=dict.fromkeys(IMAGE_TYPES, 3),
    ),
    Vendor("LiteLLM", "http://localhost:4000", needs_key=False),
    Vendor(
        "Mistral",
        "https://api.mistral.ai",
        "/v1",
        renames={**_OLD_CAP, "seed": "random_seed", "dimensions": "output_dimension"},
        pdf_part="document_url",
    ),
    Vendor(
        "Ollama",
        "http://localhost:11434",
        "/v1",
        pricing=_FreeUnlessDeclared(),
        needs_key=False,
        renames=_OLD_CAP,
        file_limits=dict.fromkeys(_STILL_IMAGES, 50),
    ),
    Vendor("OpenRouter", "https://openrouter.ai", "/api/v1", reports_cost=True, renames=_OLD_CAP),
)


class _VendorCaller(ApiKeyCaller):
    """Makes one of OpenAI's classes call the vendor instead."""

    VENDOR: ClassVar[Vendor]

    def _find_problems(self) -> Iterator[Problem]:
        yield from super()._find_problems()
        for key in self._collect_settings():
            if fix := self.VENDOR.rejects.get(key):
                yield Problem(f"{self.VENDOR.title} does not accept `{key}`. {fix}", key)

    def endpoint(self) -> str | None:
        """Adds the vendor's path to a URL that has none, as the vendors' own tools do."""
        address = super().endpoint() or self.VENDOR.host
        if self.client is not None or address is None:
            return None
        url = urlsplit(address)
        if url.path.strip("/"):
            return address
        path = self.VENDOR.path
        if self.VENDOR.has_deployments and "api-version=" in url.query:
            path = f"/openai/deployments/{quote(self.model, safe='')}"
        return url._replace(path=path).geturl()

    def _require_price(self) -> None:
        try:
            super()._require_price()
        except UnknownPrice as unknown:
            reply_tells = self.VENDOR.reports_cost or self.VENDOR.has_deployments
            if isinstance(unknown, NoPriceList) or not reply_tells:
                raise

    def _find_price(self, completion: Completion) -> ModelPrice | None:
        if self.VENDOR.has_deployments and completion.model and self.model not in self._price_list.prices:
            with suppress(UnknownPrice):
                return self._price_list.price(completion.model, completion.usage)
        return super()._find_price(completion)

    def _build_client(self, endpoint: str | None) -> Any:
        if endpoint is None:
            variable = self.BASE_URL_VARIABLES[0]
            message = f"{self.coordinate} needs the URL of your resource: set `{variable}`, or `base_url`."
            raise CallError(message, systemic=True)
        return super()._build_client(endpoint)

    def _find_key(self) -> dict[str, str]:
        if key := super()._find_key():
            return key
        if self.VENDOR.needs_key:
            raise self._make_no_key_error(is_checked=True)
        return {"api_key": "none"}  # Given no key, the SDK would send OpenAI's.

    def _make_client(self, client_class: type, **arguments: Any) -> Any:
        # No argument stops the SDK from sending `OPENAI_CUSTOM_HEADERS`, which may even replace the key.
        headers = {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "Authorization": f"Bearer {arguments['api_key']}",
            **arguments.pop("default_headers", {}),
        }
        return type(client_class.__name__, (client_class,), {"default_headers": headers})(**arguments)

    def _create(self, arguments: Mapping[str, Any], read: CompletionReader) -> Completion:
        kept = dict(arguments)
        for key, own_name in self.VENDOR.renames.items():
            if key in kept:  # The SDK has no keyword for most of the vendors' names.
                kept["extra_body"] = {own_name: kept.pop(key), **kept.get("extra_body", {})}
        return super()._create(kept, read)


def _make_provider(vendor: Vendor) -> Provider:
    prefix = vendor.name.upper()
    attributes = {
        "__module__": __name__,
        "VENDOR": vendor,
        "PROVIDER": vendor.name,
        "PRICING": vendor.pricing or Pricing(listed_as=vendor.name),
        "FILE_LIMITS": vendor.file_limits,
        "PDF_PART": vendor.pdf_part,
        "BASE_URL_VARIABLES": (f"{prefix}_BASE_URL", *vendor.url_variables),
        "KEY_VARIABLES": dict.fromkeys((f"{prefix}_API_KEY", *vendor.key_variables), "api_key"),
    }

    def derive(base: type) -> type:
        name = base.__name__.replace("OpenAI", vendor.title)
        derived = type(name, (base, _VendorCaller), attributes)
        globals()[name] = derived  # Where pickle looks for it.
        return derived

    embedder = derive(OpenAIEmbedder) if vendor.has_embeddings else None
    return Provider(
        vendor.name, derive(OpenAITarget), derive(OpenAIJudge), derive(OpenAIClaimJudge), embedder=embedder
    )


PROVIDERS = {vendor.name: _make_provider(vendor) for vendor in VENDORS}
