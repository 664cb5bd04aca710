"""Resolves a provider's URL and credentials from arguments and environment variables."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult

from evalr_tracing._http import parse_http_url
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.signatures import accepts_arguments
from evalr_tracing.judges.remote.credentials import (
    CloudCredential,
    GetToken,
    TokenCredential,
    is_valid_token,
)

_HEADER_NAME = re.compile(
    r"(?!(content-length|transfer-encoding)$)[\w!#$%&'*+.^`|~-]+", re.A | re.I
)
_HEADER_VALUE = re.compile(r"\s*[ -~]*\s*", re.ASCII)
_JSON_WEB_TOKEN = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+")


@dataclass(frozen=True, kw_only=True)
class Service:
    """The defaults and environment variables of a provider's own SDK."""

    path: str
    default_url: str | None = None
    url_variable: str | None = None
    path_prefix: str = "/v1"  # appended to a base URL that has no path
    always_add_prefix: bool = False  # the SDK's base URLs exclude `path_prefix`
    key_variables: tuple[str, ...] = ()
    key_header: str | None = None  # None sends the key as a bearer token
    create_credential: Callable[[], CloudCredential] | None = None  # used if there is no key
    domains: tuple[str, ...] = ()  # the provider's hosts, which require credentials
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: Mapping[str, str] = field(repr=False)
    credential_setting: str  # named in the error for HTTP 401 and 403
    credential: TokenCredential | CloudCredential | None = None  # adds headers to each attempt


def parse_model_name(name: object, example: str) -> tuple[str, str]:
    """Split "provider/model" or "provider:model"."""
    match = re.fullmatch(r"\s*([\w.-]+)\s*[/:]\s*(\S.*?)\s*", name if isinstance(name, str) else "")
    if not match:
        raise ConfigError(f'model must be "provider/model", such as {example!r}, not {name!r}.')
    return match[1].casefold(), match[2]


def resolve_endpoint(
    judge_name: str,
    service: Service,
    base_url: str | None,
    api_key: str | GetToken | None,
    extra_headers: Mapping[str, str] | None,
) -> Endpoint:
    """Credentials from the environment go only to the provider's hosts or the default URL."""
    default_url = os.getenv(service.url_variable or "", "").strip() or service.default_url
    base = _parse_base_url(judge_name, service, base_url, default_url)
    url = _build_url(base, service)
    extra_headers = _validate_headers(judge_name, {} if extra_headers is None else extra_headers)
    headers = {"content-type": "application/json", **service.headers, **extra_headers}
    if callable(api_key):
        if not accepts_arguments(api_key):
            raise ConfigError(f"{judge_name}: an api_key= function must take no arguments.")
        return Endpoint(url, headers, TokenCredential.description, TokenCredential(api_key))
    if api_key:
        key_header = _build_key_header(f"{judge_name}: api_key=", service, api_key)
        return Endpoint(url, key_header | headers, "api_key=")
    if extra_headers.keys() & {"authorization", service.key_header}:
        return Endpoint(url, headers, "headers=")

    is_provider_host = base.scheme == "https" and f".{base.hostname}".endswith(service.domains)
    is_default_host = f"{default_url}/".startswith(f"{base.scheme}://{base.netloc}/")
    is_trusted = api_key is None and (is_provider_host or is_default_host)
    for variable in service.key_variables if is_trusted else ():
        if key := os.getenv(variable):
            key_header = _build_key_header(f"{judge_name}: {variable}", service, key)
            return Endpoint(url, key_header | headers, variable)
    fix = f"Set {service.key_variables[0]} or pass" if service.key_variables else "Pass"
    missing_key = f"{judge_name} needs credentials. {fix} api_key="
    if is_trusted and service.create_credential:
        try:
            credential = service.create_credential()
        except ConfigError as error:
            raise ConfigError(f"{missing_key}, or use a cloud identity. {error}") from None
        return Endpoint(url, headers, f"the permissions of {credential.description}", credential)
    if is_provider_host:
        raise ConfigError(f"{missing_key}.")
    has_variable = is_trusted and service.key_variables
    return Endpoint(url, headers, service.key_variables[0] if has_variable else "api_key=")


def _parse_base_url(
    judge_name: str, service: Service, base_url: str | None, default_url: str | None
) -> SplitResult:
    if base_url is None and default_url is None:
        alternative = f" or set {service.url_variable}" if service.url_variable else ""
        raise ConfigError(f"{judge_name} has no server URL. Pass base_url={alternative}.")
    url = parse_http_url(str(default_url if base_url is None else base_url))
    # The messages omit the URL, which may contain a password.
    setting = f"{judge_name}: {service.url_variable if base_url is None else 'base_url'}"
    if url is None:
        raise ConfigError(f'{setting} must be a URL such as "http://localhost:8000/v1".')
    if "@" in url.netloc:
        raise ConfigError(f"{setting} must not contain a user name or password. Pass api_key=.")
    return url


def _build_url(base: SplitResult, service: Service) -> str:
    path = base.path.rstrip("/").removesuffix(service.path)
    if not path or (service.always_add_prefix and not path.endswith(service.path_prefix)):
        path += service.path_prefix
    return base._replace(path=path + service.path, fragment="").geturl()


def _build_key_header(setting: str, service: Service, key: str) -> dict[str, str]:
    if not is_valid_token(key):
        raise ConfigError(f"{setting} must be ASCII text with no spaces.")
    key = key.strip()
    # Azure accepts an Entra ID token only as a bearer token.
    is_entra_token = service.key_header == "api-key" and _JSON_WEB_TOKEN.fullmatch(key)
    if service.key_header and not is_entra_token:
        return {service.key_header: key}
    return {"authorization": f"Bearer {key}"}


def _validate_headers(judge_name: str, headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ConfigError(f"{judge_name}: headers must be a dict, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            # The message omits the name, which may be a whole "Name: secret" line.
            raise ConfigError(f"{judge_name}: headers has an invalid or reserved header name.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise ConfigError(f"{judge_name}: headers[{name!r}] must be printable ASCII text.")
    return {name.lower(): value.strip() for name, value in headers.items()}
