"""Secrets reach neither the store, an exporter, a log nor a judge, and nothing else is masked."""

import json
import random
import re
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus

import pytest
from pydantic import BaseModel, Field, SecretStr

from evalr_tracing import (
    MetricCollection,
    configure,
    flush,
    observe,
    stats,
    update_current_span,
    update_current_trace,
    update_llm_span,
)
from evalr_tracing._privacy.masking import Masker
from evalr_tracing.metrics import PIILeakage
from tests.support.app import read_table_rows
from tests.support.stored_spans import (
    read_spans,
    read_traces,
)

RANDOM_TEXT = "q7Rt2mXv9Lp4Zc8Nw3Kd6Hy1Bf5Gj0Ts4Ua7Ve2W"  # every key here is synthetic
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_", "glpat-", "AIza"]
KEYS = [prefix + RANDOM_TEXT for prefix in (*PREFIXES, "xoxb-", "hf_", "gsk_", "xai-", "tvly-")]
KEYS += ["AKIA" + RANDOM_TEXT[:16].upper(), f"eyJ{RANDOM_TEXT}.eyJ{RANDOM_TEXT}.{RANDOM_TEXT}"]
KEYS += ["sk-lf-" + "1f0c9a52-7be3-4d18-9c44-0a6e5d2b7f31"]

# Each text, with the secret in it.
LEAKS = [(f"Use {key}, please.", key) for key in KEYS] + [
    (template.format(secret), secret)
    for template, secret in [
        ("café\n{}", KEYS[0]),
        ("escaped\\n{}", KEYS[0]),
        ("/log?line=key%20{}", KEYS[0]),
        ("Send Bearer {} along.", RANDOM_TEXT),
        ("GET /v1?key={}&page=2", "AIza" + RANDOM_TEXT),
        ("Authorization: Bearer {}", RANDOM_TEXT),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("postgresql://app:{}@db:5432/shop", "p@ss-w0rd"),
        ("login failed (user=bob, password={})", "letmein"),
        ("redis://:{}@cache", "letmein"),
        ("host=db password={} user=app", "letmein"),
        ("Server=db;Pwd={};", "Pa$$w0rd"),
        ("export DB_PASSWORD={}", "t0p&s3cret"),
        ("/callback?access_token={}&state=1", "a1b2c3d4"),
        ('{{"api_key": "{}"}}', "abc123"),
        ('"{{\\"password\\": \\"{}\\"}}"', "letmein"),
        ("connect(password='{}')", "open sesame"),
        ("**Password:** {}", "Tr0ub4dor"),
        ("client_secret: {}", "9f8e7d6c5b4a"),
        ("deploy --password {} now", "s3cr3tPw"),
        ("mysql --password {} --host db", "letmein"),
        ('login --db-password "{}"', "open sesame"),
        ("login --api-key {}", "9f8e7d6c5b4a"),
        ("curl -u admin:{} https://example.com", "s3cr3tPw"),
        ("curl -X POST \\\n  --user 'ann@example.com:{}' /v1", "letmein"),
        ("mysqldump -h db -u root -p{} shop", "s3cr3tPw"),
        ('<add key="DbPassword" value="{}"/>', "s3cr3tPw"),
        ("<password>{}</password>", "s3cr3tPw"),
        ('<wsse:Password Type="text">\n  {}\n</wsse:Password>', "letmein"),
        ("<apiKey><![CDATA[{}]]></apiKey>", "9f8e7d6c"),
        ("'password' => '{}',", "letmein"),
        (':api_key=>"{}"', "9f8e7d6c"),
        ("[password] => {}", "s3cr3tPw"),
        ("My password is {}", "Tr0ub4dor&3"),
        ("my password is {}.", "1qaz2wsx"),
        ('The password for the guest network is "{}", thanks.', "open#sesame"),
        ("Your passcode has been reset to **{}**.", "482913"),
        ("Cookie: {}", "session=9f8e7d6c5b4a3210"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", RANDOM_TEXT),
    ]
]
NON_SECRETS = [
    "Forgot your password: click Reset. We use cookies, and a token is part of a word.",
    "Reset your password: https://example.com/reset?step=2",
    "If you lose your password: support@example.com can help.",
    "Password: 8-64 characters. Passwords: case-sensitive. **Password:** required",
    'The secret: "practise every day". The secret: 30-minute walks.',
    "Token: ERC-20. Prior authorization: PA-2027-55123. Credentials: M.D., Ph.D.",
    "https://news.example.com/sk-hynix-posts-record-q3-2026-results",
    "A risk-assessment-framework-2027 for task-specific-GPT4-models.",
    "client = OpenAI(api_key=api_key, max_tokens=256)",
    'client = OpenAI(api_key=os.environ["OPENAI_API_KEY"])',
    'OpenAI(api_key=os.getenv("KEY")); login(password=pw); login(password=userPassword)',
    'api_key="YOUR_API_KEY"; api_key="<your key>"; api_key="sk-..."; password="********"',
    "export OPENAI_API_KEY=your-api-key-here; export TOKEN=$GITHUB_TOKEN; PASSWORD=${DB_PASSWORD}",
    'OpenAI(api_key="ollama"); OpenAI(api_key="EMPTY"); {"token": "ghp_xxx"}; pwd="my_password"',
    "Client(api_key=mykey, auth=managed, password=values[1])",
    "export GITHUB_TOKEN=ghp_" + "x" * 36,
    'curl -H "Authorization: Bearer YOUR_TOKEN" -H "Authorization: Bearer <token>"',
    "Authorization: Bearer token is the usual scheme.",
    "postgresql://user:password@localhost/db and mysql://root:${PW}@db",
    "def login(password: str, token: Optional[str] = None, secret=None): token = fetch_token(1)",
    "if password == other or token != expected: self.password = password",
    'fetch(url, {credentials: "include"}); {"password": "string", "token": "Hello"}',
    '{"password": "Password is too short"}',
    "The file starts with -----BEGIN PRIVATE KEY----- and a line of text follows.",
    "tokenizer.pad_token = '[PAD]'; next_page_token=Cg0KC2Zvbw; author=Ada1815",
    "Use --password to log in, or --password PASSWORD, --password $DB_PW or --password <value>.",
    "Pass --password-file creds1.txt, --no-password db_2027, --token-limit 1000 or --secret db-1.",
    "The --password option. See --password (deprecated) and --api-key YOUR_API_KEY.",
    "curl -u user:password, curl -u $USER:$TOKEN, curl -u admin:<password> or curl -u key: /v1",
    "docker run -u 1000:1000 image; date -u +%H:%M",
    "mysql -u root -p shop; mysql -p$PASSWORD; mysql -p<password>; mysql db | nc -p8080",
    '<input name="password" value=""/> <add key="timeout" value="30s"/>',
    "<password>${env.PASSWORD}</password> <password></password> <token>Hello</token>",
    "<credentials><user>ada1815</user></credentials> <password>your-password</password>",
    "tokens.map(token => token.id); password => hash(password); secret => secret2.length > 8",
    "'password' => 'required|min:8', 'password' => $password, 'password' => env('DB_PASSWORD')",
    "My password is incorrect. The password is case-sensitive, and a password is 8-64 characters.",
    "The password is base64-encoded. Each password is SHA-256 hashed. My password is wrong—help!",
    "if user.password is None or password is self.default_password: The password is 2FA-protected.",
    "Commit 3f2a9c1d8e7b6a5f4c3d2e1f0a9b8c7d6e5f4a3b, id 1f0c9a52-7be3-4d18-9c44-0a6e5d2b7f31",
]


@observe
def echo(value=None, **kwargs):
    return value


@observe(metric_collection="Answers")
def answer(reply, **kwargs):
    update_current_span(input="Tell me.", output=reply)
    update_current_trace(thread_id="chat", input="Tell me.", output=reply, metadata={"r": reply})
    return reply


def test_secrets_in_text_are_fully_masked():
    for text, _ in LEAKS:
        echo({"deep": [text]})
    for span, (text, secret) in zip(read_spans(), LEAKS, strict=True):
        markers = [text.replace(secret, f"[masked: {kind}]") for kind in ("key", "secret")]
        assert span.output["deep"][0] in (*markers, "[masked: private key]")


def test_prose_code_and_placeholders_are_unchanged():
    for text in NON_SECRETS:
        echo(text)
    assert [span.output for span in read_spans()] == NON_SECRETS


def test_fields_are_masked_by_name_at_any_depth():
    @dataclass
    class Settings:
        password: str

    names = ["api_key", "apiKey", "X-Api-Key", "OPENAI_API_KEY", "password", "db_pass", "passwd"]
    names += ["client_secret", "access_token", "token", "Authorization", "Set-Cookie", "auth"]
    echo([dict.fromkeys(names, "a1b2"), Settings("x"), SecretStr("y"), [("cookie", "id=1")]])
    masked = "[masked: secret]"
    expected = [dict.fromkeys(names, masked), {"password": masked}, masked, [["cookie", masked]]]
    assert read_spans()[0].output == expected


def test_non_secret_fields_with_similar_names_are_unchanged():
    fields = {"max_tokens": 4096, "author": "Ada", "key": "a1", "token_count": 5000, "passage": "p"}
    fields |= {"has_password": True, "api_key": None, "password": "", "session_id": "s-1"}
    fields |= {"token": " Hello", "cookie": "chocolate chip", "cookies": 12, "secretary": "Bo"}
    fields |= {"credentials": "MD, PhD", "prior_authorization": "PA-1", "eos_token": "</s>"}
    fields |= {"tags": ["password", "reset-help"], "option": {"name": "size", "value": "a1b2c3d4"}}
    echo(fields)
    assert read_spans()[0].output == fields


@pytest.mark.parametrize("secret", ["swordfish", "my-secret-value", "hunter2", "a'b\\c d/e9"])
@pytest.mark.parametrize("options", [{}, {"capture_input": False}], ids=str)
@pytest.mark.parametrize("rate", [0, 1])
def test_secret_argument_is_masked_at_every_occurrence(configure_outputs, secret, options, rate):
    @observe(**options)
    def connect(settings):
        values = settings["database"]["password"]
        raise OSError(f"refused {values} or {values!r} at /{quote(values, safe='')}")

    read_outputs = configure_outputs(sample_rate=rate)
    with pytest.raises(OSError, match="refused"):
        connect({"database": {"password": secret}})
    answer(f"It is {secret}.", password=secret)
    assert "refused [masked: secret] or " in read_outputs()
    assert "It is [masked: secret]." in read_outputs()
    assert not any(
        part in read_outputs() for part in (secret, repr(secret)[1:-1], quote(secret, safe=""))
    )


def test_weak_password_does_not_mask_ordinary_text():
    reply = "Change your password for order 91234567."
    echo(reply, password="password", passcode="123456")
    assert read_spans()[0].output == reply


def test_key_is_masked_in_every_field(configure_outputs):
    @observe(metadata={"note": KEYS[0]})
    def leak_key(key):
        update_current_trace(user_id=key, tags=[key], name=key, metadata={key: key})
        update_llm_span(model=key, prompt=key)
        answer(key)
        echo("word " * 19_997 + key)
        raise ValueError(key)

    read_outputs = configure_outputs()
    with pytest.raises(ValueError, match="sk-"):
        leak_key(KEYS[0])
    assert "[masked: key]" in read_outputs()
    assert RANDOM_TEXT[:6] not in read_outputs()


def test_masked_user_ids_stay_distinct():
    for key in KEYS[:2]:
        observe(lambda user: update_current_trace(user_id=user))(key)
    assert len({trace.user_id for trace in read_traces()}) == 2


def test_masked_secret_in_an_answer_is_a_leak(sink):
    configure(collections=[MetricCollection("Answers", [PIILeakage()])], sinks=[sink])
    answer(f"The key is {KEYS[0]}.")
    answer("It is open-sesame, I believe.", password="open-sesame")
    answer("Pass api_key=YOUR_API_KEY to the client.", password="open-sesame")
    assert flush()
    assert [s.passed for s in sorted(sink, key=lambda s: s.timestamp)] == [False, False, True]


def test_mask_function_applies_to_every_output(configure_outputs):
    mask_inputs = []
    read_outputs = configure_outputs(
        mask=lambda text: mask_inputs.append(text) or text.replace("Lovelace", "[name]")
    )
    answer("Ask Lovelace.", by={"Ada Lovelace": ["Lovelace", 1]}, api_key="a1b2c3d4")
    assert "Ask [name]." in read_outputs()
    assert "Lovelace" not in read_outputs()
    assert {type(text) for text in mask_inputs} == {str}
    assert "a1b2c3d4" not in mask_inputs


def test_mask_function_may_be_observed(configure_outputs):
    read_outputs = configure_outputs(mask=observe(lambda text: text.replace("Lovelace", "[name]")))
    echo("Ask Lovelace.")
    assert [span.output for span in read_spans()] == ["Ask [name]."]
    assert "Lovelace" not in read_outputs()


@pytest.mark.parametrize("mask", [lambda text: None, lambda text: int(text)])
def test_content_is_withheld_if_the_mask_function_fails(configure_outputs, mask):
    read_outputs = configure_outputs(mask=mask)
    assert answer("Ask Lovelace.") == "Ask Lovelace."
    assert "[withheld: the mask function failed]" in read_outputs()
    assert "Lovelace" not in read_outputs()
    assert (stats().scored, stats().errors) == (0, 1)


@pytest.mark.parametrize(
    "piece",
    [
        *(":", "token=", 'password="', "sk-", "sk-a-", "Bearer ", "://a:", "eyJ"),
        *(
            "--password ",
            "curl -u a",
            "mysql -u ",
            "</password>",
            "password for a ",
            "sk-\n",
            "sk-A1\nb2",
        ),
        *("a" * 30 + "@://", "1", "4111 ", "\\"),
    ],
)
@pytest.mark.timeout(20)
def test_repetitive_text_does_not_stall_masking(piece):
    """A backtracking pattern would take hours on this input."""
    echo("-----BEGIN PRIVATE KEY-----" + piece * (99_000 // len(piece)))
    assert len(read_spans()) == 1


class Aliased(BaseModel):
    search: str = Field(alias="SEARCH_API_KEY")


class HiddenFieldModel(BaseModel):
    signer: str = Field(repr=False)


@dataclass
class Page:
    signer: str = field(repr=False)
    text: str = field(repr=False, default="Refunds take 5 days.")
    page_id: str = field(repr=False, default="help-2027-refunds")


def test_repr_false_field_is_masked_only_if_it_looks_random():
    echo(Page("a1b2c3d4"))
    (span,) = read_spans()
    assert span.output == vars(Page("[masked: secret]"))


@dataclass
class Vault:
    stripe: str
    region: str = "eu-west-1"


@pytest.mark.parametrize(
    ("values", "secret"),
    [
        ({"api_keys": {"search": "swordfish"}}, "swordfish"),
        ({"secrets": {"prod": [{"db": "open sesame"}]}}, "open sesame"),
        ({"secrets": Vault("a1b2c3d4")}, "a1b2c3d4"),
        ({"settings": HiddenFieldModel(signer="a1b2c3d4")}, "a1b2c3d4"),
        ({"page": Page("a1b2c3d4")}, "a1b2c3d4"),
        ({"credentials": {"user": "ada1815x", "value": "a1b2c3d4"}}, "a1b2c3d4"),
        ({"auth": {"plan": "enterprise", "key": "a1b2c3d4"}}, "a1b2c3d4"),
        ({"headers": {"Cookie": "plan=enterprise; sessionid=a1b2c3d4"}}, "a1b2c3d4"),
        ({"headers": [["Authorization", "Bearer a1b2c3d4"]]}, "a1b2c3d4"),
        ({"env": [{"name": "DB_PASSWORD", "value": "swordfish"}] * 20}, "swordfish"),
        ({"settings": Aliased(SEARCH_API_KEY="swordfish")}, "swordfish"),
        ({"passcode": 482913}, "482913"),
    ],
    ids=str,
)
@pytest.mark.parametrize("rate", [0, 1])
def test_nested_secret_is_masked_at_every_occurrence(configure_outputs, values, secret, rate):
    read_outputs = configure_outputs(sample_rate=rate, export_content=False)
    answer(f"ada1815x in eu-west-1, on enterprise, has {secret}.", **values)
    assert "ada1815x in eu-west-1, on enterprise, has [masked: secret]." in read_outputs()
    assert secret not in read_outputs()


@pytest.mark.parametrize("options", [{}, {"capture_input": False}], ids=str)
@pytest.mark.parametrize("rate", [0, 1])
def test_callers_secret_is_masked_in_child_spans(configure_outputs, options, rate):
    secret = 'sés"ame 42'

    @observe(type="tool")
    def fail(text):
        raise OSError(f"refused {text}, {json.dumps(text)} and {quote_plus(text)}")

    @observe(**options)
    def outer(settings):
        echo([settings["password"]])
        answer(f"It is {settings['password']}.")
        fail(settings["password"])

    read_outputs = configure_outputs(sample_rate=rate, export_content=bool(rate))
    with pytest.raises(OSError, match="refused"):
        outer({"password": secret})
    assert "It is [masked: secret]." in read_outputs()
    assert not re.search("ame[ +]42", read_outputs())


def test_instance_secret_is_masked_in_exceptions(configure_outputs):
    class Client:
        def __init__(self):
            self.api_key = "a1b2c3d4"

        @observe
        def fetch(self):
            raise OSError(f"403 for /v1/{self.api_key}/models")

    read_outputs = configure_outputs()
    with pytest.raises(OSError, match="403"):
        Client().fetch()
    assert "/v1/[masked: secret]/models" in read_outputs()
    assert "a1b2c3d4" not in read_outputs()


@pytest.mark.parametrize("note", ["half \ud83d", "a\npwd=a1b2c3d4", f"\x07{KEYS[0]}"], ids=ascii)
def test_turn_passages_are_masked_before_serialization(configure_outputs, note):
    @observe
    def reply():
        observe(lambda: [{"title": "Shipping", "note": note}], type="retriever")()
        update_current_trace(thread_id="chat", input="When?", output="Soon.")

    read_outputs = configure_outputs(sample_rate=0, export_content=False)
    reply()
    assert "Shipping" in read_outputs()
    assert "a1b2c3d4" not in read_outputs()
    assert RANDOM_TEXT not in read_outputs()


def test_text_is_masked_equally_alone_and_nested():
    """Values are first searched as JSON, whose escapes and punctuation must hide nothing."""
    rng = random.Random(0)
    separators = [*"\n\t\r\b\f\x1b\\\"' :=é’/@", "", "\\n", "\\u", '":', "\ud83d", "x" * 70, "ext_"]
    pieces = [text for text, _ in LEAKS] + ["pwd=a1b2c3d4", "token = 9f8e7d6c5b4a32109f8e"] * 9
    texts = [
        "".join([*rng.choices(separators, k=2), rng.choice(pieces), *rng.choices(separators, k=2)])
        for _ in range(3000)
    ]
    for text in texts + NON_SECRETS:
        masked = Masker().mask_text(text)
        for wrap in (lambda t: [t, 1], lambda t: {"a": {t: None}}, lambda t: [{"a\\": t}]):
            assert json.loads(Masker().mask_to_json(wrap(text))) == wrap(masked)
            assert Masker().mask_value(wrap(text)) == wrap(masked)


def test_secret_after_a_command_line_flag_is_masked():
    command = ["psql", "--password", "hunter2!", "--max-tokens", "100", "--token", "--quiet"]
    observe(lambda command: None)(command)
    assert flush()
    stored = json.loads(read_table_rows("spans")[0]["content"])["input"]["command"]
    assert stored == [word.replace("hunter2!", "[masked: secret]") for word in command]
