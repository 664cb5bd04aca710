"""Every request here goes to loopback. Other names appear only in headers."""

import re
import signal
import socket
import sys
from pathlib import Path

import httpx2
import pytest

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.dashboard.auth import resolve_token
from tests.support.app import wait_until
from tests.support.dashboard import MARKUP, TOKEN, record_markup_answer

COMMAND = "from evalr_tracing.cli import main; main()"


@pytest.mark.parametrize("origin", [None, "null", "http://other.test", "http://127.0.0.1:1"])
def test_cross_origin_post_is_rejected(populated_client, origin):
    (action, *_) = populated_client.find_all(r'formaction="(.*?)"', "/failures")
    assert (
        populated_client.post(action, headers={"Origin": origin} if origin else {}).status_code
        == 403
    )
    assert "No score here has been reviewed" in populated_client.text("/")


@pytest.mark.parametrize("path", ["/", "/nowhere", "/static/icon.svg"])
def test_every_response_forbids_scripts_and_framing(populated_client, path):
    policy = populated_client.get(path).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert not re.search("script|unsafe", policy)


def test_stored_text_and_parameters_are_escaped(client):
    trace_id = record_markup_answer()
    for path, parameters in [
        ("/", {"release": MARKUP}),
        ("/", {"since": MARKUP}),
        ("/failures", {"search": MARKUP}),
        ("/trace", {"id": trace_id}),
        ("/trace", {"id": MARKUP}),
        ("/thread", {"id": MARKUP}),
    ]:
        page = client.get(path, params=parameters).text
        assert "&lt;script&gt;" in page
        assert not re.search("<script|<img src=x", page)


@pytest.mark.parametrize("token", ["", "short", "a token with spaces in it"])
def test_weak_token_is_rejected(token):
    with pytest.raises(ConfigError, match="16 or more"):
        resolve_token(token)


def test_requests_without_the_token_get_401(anonymous_client):
    for path in ("/", "/failures", "/trace?id=ab", "/nowhere"):
        text = anonymous_client.text(path, 401)
        assert "needs its token" in text
        assert "evalr.db" not in text
    assert "The token is invalid" in anonymous_client.text("/", 401, token="é" * 20)
    assert anonymous_client.post_form("/review?score=a&action=agree").status_code == 401
    assert anonymous_client.get("/static/base.css").status_code == 200


def test_token_parameter_is_exchanged_for_a_cookie(anonymous_client):
    response = anonymous_client.get("/failures", params={"token": TOKEN, "since": "1d"})
    assert response.headers["location"] == "/failures?since=1d"
    assert "httponly" in response.headers["set-cookie"].lower()
    assert "No scores yet" in anonymous_client.text("/")


def test_bearer_token_allows_any_host(anonymous_client):
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "dashboard.test"}
    assert anonymous_client.get("/", headers=headers).status_code == 200


def test_the_command_serves_on_loopback_until_interrupted(python):
    token = "from-the-environment"
    process = python.start(COMMAND, "dashboard", "--port", 0, EVALR_DASHBOARD_TOKEN=token)
    address = process.stdout.readline().split()[-1]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", address)
    with httpx2.Client(trust_env=False, follow_redirects=True) as client:
        assert client.get(address).status_code == 401
        assert "No scores yet" in client.get(address, params={"token": token}).text
    process.send_signal(signal.SIGINT)
    output = "".join(process.communicate(timeout=30))
    assert token not in output
    assert "Traceback" not in output


def test_default_token_is_random_required_and_printed(python):
    processes = [python.start(COMMAND, "dashboard", "--port", 0) for _ in range(2)]
    links = [process.stdout.readline().split()[-1] for process in processes]
    (address, token), (other_address, other_token) = (link.split("?token=") for link in links)
    assert len(token) >= 32
    with httpx2.Client(trust_env=False, follow_redirects=True) as client:
        assert client.get(address).status_code == 401
        assert client.get(address, params={"token": other_token}).status_code == 401
        assert [client.get(link).status_code for link in links] == [200, 200]
        assert [client.get(url).status_code for url in (address, other_address)] == [200, 200]


def test_open_passes_the_token_in_a_private_file_that_is_deleted(python):
    Path("browser.py").write_text("import sys; print(*sys.argv[1:], file=open('arguments', 'w'))")
    variables = {"BROWSER": f"{sys.executable} browser.py %s", "EVALR_DASHBOARD_TOKEN": TOKEN}
    process = python.start(COMMAND, "dashboard", "--port", 0, "--open", **variables)
    address, arguments = process.stdout.readline().split()[-1], Path("arguments")
    wait_until(lambda: arguments.exists() and arguments.read_text())
    assert TOKEN not in arguments.read_text()
    page = Path.from_uri(arguments.read_text().strip())
    assert f"{address}?token={TOKEN}" in page.read_text()
    assert page.parent.stat().st_mode & 0o077 == 0
    process.terminate()
    process.communicate(timeout=30)
    assert not page.parent.exists()


def test_port_in_use_is_reported(python):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        _, output = python.start(COMMAND, "dashboard", "--port", port).communicate(timeout=30)
    assert f"cannot listen on 127.0.0.1, port {port}" in output


def test_missing_extra_error_has_the_install_command(python):
    program = f"import sys; sys.modules['uvicorn'] = None; {COMMAND}"
    _, output = python.start(program, "dashboard").communicate(timeout=30)
    assert "pip install '.[dashboard]'" in output
