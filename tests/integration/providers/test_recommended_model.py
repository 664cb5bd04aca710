"""The model that messages and docs recommend is one that OpenAI's SDK lists as current."""

import inspect
import re
from typing import get_args

from openai.types.shared import chat_model

from evalr_tracing._cost.pricing import find_list_price
from evalr_tracing._model.errors import RECOMMENDED_JUDGE


def list_deprecated_models():
    """The SDK lists them only in the docstring of `ChatModel`."""
    docstring = inspect.getsource(chat_model).partition("Deprecated values:")[2]
    entries = re.findall(r'^- ((?:"[^"]+"[,\s]*)+):', docstring, re.MULTILINE)
    return set(re.findall(r'"([^"]+)"', "".join(entries)))


def test_recommended_model_is_current_and_has_a_list_price():
    provider, _, model = RECOMMENDED_JUDGE.partition("/")
    deprecated = list_deprecated_models()
    assert "gpt-5-mini" in deprecated  # otherwise the docstring's format has changed
    assert provider == "openai"
    assert model in set(get_args(chat_model.ChatModel)) - deprecated
    assert find_list_price(RECOMMENDED_JUDGE) is not None
