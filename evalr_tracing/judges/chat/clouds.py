"""Vertex AI and Amazon Bedrock, whose URL and protocol depend on the region and the model.

A `base_url` in the cloud's own format selects a region. Any other is an OpenAI-compatible server.
"""

import os
import re
from dataclasses import replace
from urllib.parse import quote

from evalr_tracing._http import parse_http_url
from evalr_tracing._model.errors import ConfigError
from evalr_tracing.judges.chat.protocols import AnthropicMessages, BedrockConverse
from evalr_tracing.judges.chat.providers import Provider
from evalr_tracing.judges.remote.credentials import CloudCredential
lazy from evalr_tracing.judges.remote.identities import aws, google

_VERTEX_LOCATION_URL = re.compile(r"/projects/[^/]+/locations/(?P<location>[^/]+)(?P<rest>.*)")
_AWS_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_BEDROCK_HOST = re.compile(
    rf"(?:vpce-[\w-]+\.)?bedrock-(?P<api>runtime|mantle)(?:-fips)?\.(?P<region>{_AWS_REGION})"
    r"\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)"
)


def _build_vertex_provider(model: str, base_url: str | None) -> Provider:
    publisher, _, name = model.rpartition("/")
    provider = Provider(
        domains=(".aiplatform.googleapis.com", "-aiplatform.googleapis.com", ".rep.googleapis.com"),
        create_credential=lambda: CloudCredential(
            "Google's Application Default Credentials", google.create_signer
        ),
        price_model=f"vertex/{name}",
    )
    if base_url is None:
        project = _read_variable("vertex", r"[\w.:-]+", "GOOGLE_CLOUD_PROJECT")
        location = _read_variable(
            "vertex", r"[a-z0-9-]+", "GOOGLE_CLOUD_LOCATION", default="global"
        )
        provider = replace(
            provider,
            default_url=f"https://{_get_vertex_host(location)}",
            url_variable="GOOGLE_VERTEX_BASE_URL",
            path_prefix=f"/v1/projects/{project}/locations/{location}",
            always_add_prefix=True,
            inference_geo=location,
        )
    elif match := _VERTEX_LOCATION_URL.search(str(base_url)):
        provider = replace(provider, inference_geo=match["location"])
        if match["rest"].strip("/ "):
            return provider
    else:
        return provider
    if name.startswith("claude"):
        path = f"/publishers/anthropic/models/{quote(name, safe='@')}:rawPredict"
        return replace(
            provider, path=path, protocol=AnthropicMessages(is_vertex=True), is_first_party=True
        )
    return replace(
        provider,
        path="/endpoints/openapi/chat/completions",
        request_model=model if publisher else f"google/{name}",
        is_first_party=name.startswith("gemini"),
    )


def _build_bedrock_provider(model: str, base_url: str | None) -> Provider:
    url = parse_http_url(str(base_url))
    if base_url is None:
        region = _read_variable("bedrock", _AWS_REGION, "AWS_REGION", "AWS_DEFAULT_REGION")
        suffix = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        host, service = f"bedrock-runtime.{region}.{suffix}", "bedrock"
    elif url and (match := _BEDROCK_HOST.fullmatch(url.hostname or "")):
        host, region = match[0], match["region"]
        service = "bedrock" if match["api"] == "runtime" else "bedrock-mantle"
    else:
        return Provider()
    provider = Provider(
        domains=(f".{host}",),
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        create_credential=lambda: CloudCredential(
            "the default AWS credential chain", lambda: aws.create_signer(service, region)
        ),
    )
    if url and (url.path.strip("/") or service == "bedrock-mantle"):
        return provider
    return replace(
        provider,
        default_url=f"https://{host}",
        url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        path_prefix="",
        path=f"/model/{quote(model, safe='')}/converse",
        protocol=BedrockConverse(),
        is_first_party="anthropic.claude" in model,
    )


CLOUD_PROVIDERS = {"vertex": _build_vertex_provider, "bedrock": _build_bedrock_provider}


def _get_vertex_host(location: str) -> str:
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _read_variable(provider_name: str, pattern: str, *variables: str, default: str = "") -> str:
    for variable in variables:
        if value := os.getenv(variable, "").strip():
            if not re.fullmatch(pattern, value, re.ASCII):
                raise ConfigError(
                    f"{variable}={value!r} is not valid for a {provider_name}/ judge."
                )
            return value
    if not default:
        raise ConfigError(
            f"A {provider_name}/ judge needs {variables[0]}. Set it or pass base_url=."
        )
    return default
