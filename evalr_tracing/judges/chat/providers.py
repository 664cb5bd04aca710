"""The URL, credentials, protocol and limits of each provider of chat models."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evalr_tracing.judges.chat.protocols import (
    ANTHROPIC_VERSION,
    AnthropicMessages,
    BedrockConverse,
    OpenAIChat,
)
from evalr_tracing.judges.remote.credentials import CloudCredential
from evalr_tracing.judges.remote.endpoint import Service
lazy from evalr_tracing.judges.remote.identities import azure


@dataclass(frozen=True, kw_only=True)
class Provider(Service):
    """The defaults describe any OpenAI-compatible server."""

    path: str = "/chat/completions"
    protocol: OpenAIChat | AnthropicMessages | BedrockConverse = field(default_factory=OpenAIChat)
    # A first-party server adds the schema to the prompt, and rejects a prompt that is too long.
    # Other servers may use the schema only to constrain decoding, and may truncate the prompt.
    is_first_party: bool = False
    max_schema_size: int = 1000  # properties and enum values in one request
    context_window: int | None = None  # of a server that silently truncates a longer prompt
    options: Mapping[str, object] = field(default_factory=dict)
    request_model: str | None = None  # the model in a request, if it differs from the judge's
    price_model: str | None = None  # the name in the price list, if it differs from the judge's
    inference_geo: str | None = None  # the region, for a provider that charges more for one


PROVIDERS = {
    "openai": Provider(
        default_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        domains=(".api.openai.com",),
        protocol=OpenAIChat("max_completion_tokens"),
        is_first_party=True,
    ),
    "azure": Provider(
        url_variable="AZURE_OPENAI_ENDPOINT",
        path_prefix="/openai/v1",
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        key_header="api-key",
        create_credential=lambda: CloudCredential("DefaultAzureCredential", azure.create_signer),
        domains=(".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"),
        protocol=OpenAIChat("max_completion_tokens"),
        is_first_party=True,
        max_schema_size=100,
    ),
    "anthropic": Provider(
        path="/messages",
        default_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        always_add_prefix=True,
        key_variables=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        domains=(".api.anthropic.com",),
        headers={"anthropic-version": ANTHROPIC_VERSION},
        protocol=AnthropicMessages(),
        is_first_party=True,
    ),
    "gemini": Provider(
        default_url="https://generativelanguage.googleapis.com/v1beta/openai",
        path_prefix="/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        domains=(".generativelanguage.googleapis.com",),
        is_first_party=True,
    ),
    "openrouter": Provider(
        default_url="https://openrouter.ai/api/v1",
        path_prefix="/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        domains=(".openrouter.ai",),
        options={"provider": {"require_parameters": True}},
    ),
    "deepseek": Provider(
        default_url="https://api.deepseek.com/v1",
        key_variables=("DEEPSEEK_API_KEY",),
        domains=(".api.deepseek.com",),
    ),
    "mistral": Provider(
        default_url="https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        domains=(".api.mistral.ai",),
    ),
    "ollama": Provider(
        default_url="http://localhost:11434/v1", url_variable="OLLAMA_BASE_URL", context_window=4096
    ),
    "vllm": Provider(url_variable="VLLM_BASE_URL", key_variables=("VLLM_API_KEY",)),
}
