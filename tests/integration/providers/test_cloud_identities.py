"""The clouds' own credential libraries, with dummy credentials, against a loopback server."""

import asyncio
import json
import os
import sys
from pathlib import Path

import anthropic
import botocore.session
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from evalr_tracing.judges import Answer, ChatJudge, JudgeUnavailableError
from tests.support.judging import ALL_QUESTION_KINDS, RAG, ask_questions

BEDROCK_MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
QUESTIONS = ALL_QUESTION_KINDS[:1]
AZURE_TOKEN = {"accessToken": "dummy-token", "expires_on": 4_000_000_000}
AWS_CREDENTIALS = {"Version": 1, "AccessKeyId": "DUMMYKEY", "SecretAccessKey": "dummy-secret"}
# Logs its arguments, waits for the file "release", and prints a credential.
CREDENTIAL_PROGRAM = """#!{python}
import pathlib, sys, time
directory = pathlib.Path(__file__).parent
with open(directory / "calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
for _ in range(800):
    if (directory / "release").exists():
        print({output!r})
        break
    time.sleep(0.01)
"""


def write_credential_program(name, output):
    path = Path(name).absolute()
    path.write_text(CREDENTIAL_PROGRAM.format(python=sys.executable, output=json.dumps(output)))
    path.chmod(0o755)
    return path


def ask_question(judge):
    return ask_questions(judge, RAG, QUESTIONS)[0]


def ask_during_refresh(judge):
    """The credential program finishes only if the event loop runs while it is being called."""

    async def ask_concurrently():
        answers = asyncio.gather(*(judge.answer(RAG, QUESTIONS) for _ in range(8)))
        while not (Path("calls").exists() or answers.done()):
            await asyncio.sleep(0.01)
        Path("release").touch()
        return await answers

    assert asyncio.run(ask_concurrently()) == [[Answer(True)]] * 8
    return Path("calls").read_text().splitlines()


@pytest.fixture
def azure_cli(monkeypatch):
    monkeypatch.setenv("PATH", str(write_credential_program("az", AZURE_TOKEN).parent))


@pytest.fixture
def aws_keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMYKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session")


@pytest.fixture
def google_user(monkeypatch):
    """The access token has not expired, so google-auth sends no refresh request."""
    credentials = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "dummy") | {
        "type": "authorized_user",
        "token": "dummy-token",
        "expiry": "2099-01-01T00:00:00Z",
        "quota_project_id": "billing",
    }
    Path("adc.json").write_text(json.dumps(credentials))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "adc.json")


def test_entra_token_is_fetched_once_and_off_the_event_loop(server, azure_cli):
    judge = ChatJudge("azure/prod")
    assert not Path("calls").exists()
    [call] = ask_during_refresh(judge)
    assert "https://cognitiveservices.azure.com" in call
    assert {request.headers["authorization"] for request in server.requests} == {
        "Bearer dummy-token"
    }


def test_forked_process_gets_its_own_token(server, azure_cli):
    judge = ChatJudge("azure/prod")
    ask_during_refresh(judge)
    if (pid := os.fork()) == 0:
        os._exit(ask_question(judge) != Answer(True))
    assert os.waitpid(pid, 0)[1] == 0
    assert len(Path("calls").read_text().splitlines()) == 2


def test_aws_credentials_are_fetched_once_and_off_the_event_loop(server, monkeypatch):
    program = write_credential_program("get-credentials", AWS_CREDENTIALS)
    Path("config").write_text(f"[default]\ncredential_process = {program}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    assert len(ask_during_refresh(ChatJudge(f"bedrock/{BEDROCK_MODEL}"))) == 1
    assert "Credential=DUMMYKEY/" in server.requests[0].headers["authorization"]


@pytest.mark.parametrize(
    "model", [BEDROCK_MODEL, "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a"]
)
def test_bedrock_signature_is_valid_for_the_received_request(server, aws_keys, model):
    assert ask_question(ChatJudge(f"bedrock/{model}")) == Answer(True)
    [received] = server.requests
    scope, signed_headers, signature = received.headers["authorization"].split(", ")
    assert scope.endswith("/eu-west-1/bedrock/aws4_request")
    assert received.headers["x-amz-security-token"] == "dummy-session"
    names = signed_headers.removeprefix("SignedHeaders=").split(";")
    headers = {name: received.headers[name] for name in names}
    request = AWSRequest("POST", server.origin + received.path, headers, received.content)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(Credentials("DUMMYKEY", "dummy-secret"), "bedrock", "eu-west-1")
    string_to_sign = auth.string_to_sign(request, auth.canonical_request(request))
    assert signature == f"Signature={auth.signature(string_to_sign, request)}"


def test_converse_request_is_the_one_that_botocore_sends(server, aws_keys):
    ask_questions(ChatJudge(f"bedrock/{BEDROCK_MODEL}"), RAG, ALL_QUESTION_KINDS)
    client = botocore.session.Session().create_client("bedrock-runtime", "eu-west-1")
    response = client.converse(modelId=BEDROCK_MODEL, **server.requests[0].body)
    actual, expected = server.requests
    assert (actual.path, actual.body) == (expected.path, expected.body)
    assert response["output"]["message"]["content"][0]["text"]
    assert (response["stopReason"], response["usage"]["inputTokens"]) == (
        "end_turn",
        actual.usage[0],
    )


def test_bedrock_api_key_takes_precedence_over_the_credential_chain(server, aws_keys, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-key")
    ask_question(ChatJudge(f"bedrock/{BEDROCK_MODEL}"))
    assert server.requests[0].headers["authorization"] == "Bearer dummy-key"


@pytest.mark.parametrize("model", ["gemini-3.8-flash", "claude-haiku-4-5@20251001"])
def test_vertex_sends_the_default_credentials_and_their_quota_project(server, google_user, model):
    assert ask_question(ChatJudge(f"vertex/{model}")) == Answer(True)
    headers = server.requests[0].headers
    assert (headers["authorization"], headers["x-goog-user-project"]) == (
        "Bearer dummy-token",
        "billing",
    )


def test_vertex_claude_request_is_the_one_that_the_anthropic_sdk_sends(server):
    model = "claude-haiku-4-5@20251001"
    ask_questions(ChatJudge(f"vertex/{model}", api_key="dummy"), RAG, ALL_QUESTION_KINDS)
    body = {
        key: value for key, value in server.requests[0].body.items() if key != "anthropic_version"
    }
    client = anthropic.AnthropicVertex(
        project_id="shop", region="global", access_token="dummy", base_url=server.url
    )
    client.messages.create(model=model, **body)
    actual, expected = server.requests
    assert (actual.path, actual.body) == (expected.path, expected.body)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("azure/a", "DefaultAzureCredential raised ClientAuthenticationError"),
        ("vertex/a", "Application Default Credentials raised DefaultCredentialsError"),
        ("bedrock/a", "AWS credential chain raised NoCredentialsError"),
    ],
)
def test_missing_identity_is_named_and_the_case_can_be_retried(server, monkeypatch, model, cause):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    error = ask_question(ChatJudge(model))
    assert isinstance(error, JudgeUnavailableError)
    assert cause in str(error)
    assert server.requests == []


@pytest.mark.parametrize("model", ["azure/a", "vertex/a", "bedrock/a"])
def test_identity_is_not_sent_to_a_base_url_that_the_environment_does_not_name(
    server, azure_cli, aws_keys, google_user, monkeypatch, model
):
    for name in (
        "AZURE_OPENAI_ENDPOINT",
        "GOOGLE_VERTEX_BASE_URL",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    ):
        monkeypatch.delenv(name)
    assert ask_question(ChatJudge(model, base_url=server.url)) == Answer(True)
    assert "authorization" not in server.requests[0].headers


def get_endpoint(judge):
    """No request can be sent to the clouds' hosts, so this reads a private attribute."""
    return judge._client._endpoint


@pytest.mark.parametrize("location", ["global", "us", "eu", "europe-west1"])
def test_vertex_host_is_that_of_the_anthropic_sdk(monkeypatch, location):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    sdk_url = str(anthropic.AnthropicVertex(region=location).base_url).rstrip("/")
    base_url = f"{sdk_url}/projects/shop/locations/{location}"
    for judge in ChatJudge("vertex/claude-a"), ChatJudge("vertex/claude-a", base_url=base_url):
        endpoint = get_endpoint(judge)
        assert endpoint.url == f"{base_url}/publishers/anthropic/models/claude-a:rawPredict"
        assert endpoint.credential is not None


@pytest.mark.parametrize("region", ["us-east-1", "us-gov-west-1", "cn-north-1"])
def test_bedrock_host_is_that_of_botocore(aws_keys, monkeypatch, region):
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    base_url = botocore.session.Session().create_client("bedrock-runtime").meta.endpoint_url
    for judge in ChatJudge("bedrock/a"), ChatJudge("bedrock/a", base_url=base_url):
        assert get_endpoint(judge).url == f"{base_url}/model/a/converse"


@pytest.mark.parametrize(
    ("base_url", "scope"),
    [
        ("https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1", "us-west-2/bedrock/"),
        ("https://bedrock-mantle.us-west-2.api.aws/openai/v1", "us-west-2/bedrock-mantle/"),
        ("https://vpce-0a-1b.bedrock-runtime.eu-west-1.vpce.amazonaws.com", "eu-west-1/bedrock/"),
        ("https://bedrock-runtime.s3.amazonaws.com", None),
    ],
)
def test_bedrock_base_url_selects_the_signature_scope(aws_keys, base_url, scope):
    endpoint = get_endpoint(ChatJudge("bedrock/a", base_url=base_url))
    if scope is None:
        assert endpoint.credential is None
    else:
        headers = asyncio.run(endpoint.credential.get_headers(endpoint.url, b"{}"))
        assert scope in headers["authorization"]
