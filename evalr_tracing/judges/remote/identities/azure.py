"""Microsoft Entra ID tokens from `DefaultAzureCredential`."""
# mypy: disable-error-code="import-not-found"

from evalr_tracing._model.errors import require_extra
from evalr_tracing.judges.remote.credentials import SignRequest

with require_extra("azure"):
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

_SCOPE = "https://cognitiveservices.azure.com/.default"


def create_signer() -> SignRequest:
    get_token = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
    return lambda url, content: {"authorization": f"Bearer {get_token()}"}
