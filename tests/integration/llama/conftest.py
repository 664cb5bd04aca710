"""llama.cpp's own server, with SmolLM2 converted from the weights that its authors publish."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gguf
import httpx2
import numpy as np
import pytest
import safetensors
from huggingface_hub import snapshot_download

from tests.support.model_server import get_unused_url

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def write_gguf(source, target):
    config, tokenizer, chat = (json.loads((source / name).read_bytes()) for name in FILES[:3])
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in safetensors.deserialize((source / FILES[3]).read_bytes()):
        bfloat16 = np.frombuffer(stored["data"], np.uint16).reshape(stored["shape"])
        weights = (bfloat16.astype(np.uint32) << 16).view(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where transformers pairs its halves.
            halves = weights.reshape(-1, 2, half_head, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """A server with a context window of 2,048 tokens, whose key is "llama-key"."""
    program = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
    assert program, "Install llama.cpp, and put llama-server on PATH or in LLAMA_SERVER."
    directory, url = tmp_path_factory.mktemp("llama"), get_unused_url()
    write_gguf(Path(snapshot_download(MODEL, allow_patterns=FILES)), directory / "model.gguf")
    command = [program, "-m", "model.gguf", "--host", "127.0.0.1", "--port", httpx2.URL(url).port]
    command += ["--ctx-size", 2048, "--parallel", 1, "--threads", 1, "--api-key", "llama-key"]
    command += ["--temp", 0, "--repeat-penalty", 1.3, "--log-file", "server.log"]
    with subprocess.Popen(list(map(str, command)), cwd=directory) as server:
        try:
            while not is_ready(url):
                assert server.poll() is None, (directory / "server.log").read_text()
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health").is_success
    return False
