from google import genai

from tests.support.external_spans import QUESTION, read_costs
from tests.support.model_server import Reply
from tests.support.responses import ANSWER, GEMINI_MODEL, build_gemini_response


def test_call_is_judged_without_its_thoughts(run_setup_snippet, model):
    get_cases = run_setup_snippet("Gemini SDK")
    model.script(Reply(body=build_gemini_response()))
    with genai.Client(api_key="not-a-key", http_options={"base_url": model.url}) as client:
        client.models.generate_content(model=GEMINI_MODEL, contents=QUESTION)
    assert [(case.input, case.actual_output) for case in get_cases()] == [(QUESTION, ANSWER)]
    assert len(read_costs()) == 1
