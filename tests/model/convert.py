"""Download SmolLM2-135M-Instruct and write it as an 8-bit GGUF file for llama-server."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (importing it lets numpy read the model's bfloat16 weights)
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def describe_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    by_id = sorted((number, text) for text, number in tokenizer["model"]["vocab"].items())
    control_ids = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for _, text in by_id])
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if number in control_ids else gguf.TokenType.NORMAL
            for number, _ in by_id
        ]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def interleave_rotary_halves(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers keeps each head's rotary pairs in two halves; llama.cpp wants them adjacent."""
    rows, columns = weights.shape
    halves = weights.reshape(heads, 2, rows // heads // 2, columns)
    return halves.transpose(0, 2, 1, 3).reshape(rows, columns)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, stored in load_file(folder / "model.safetensors").items():
        name = names.get_name(source_name, try_suffixes=[".weight"])
        if name is None:
            raise SystemExit(f"llama.cpp has no name for the tensor {source_name}")
        weights = stored.astype(np.float32)
        if source_name.endswith("q_proj.weight"):
            weights = interleave_rotary_halves(weights, config["num_attention_heads"])
        elif source_name.endswith("k_proj.weight"):
            weights = interleave_rotary_halves(weights, config["num_key_value_heads"])
        if weights.ndim > 1:
            writer.add_tensor(name, gguf.quantize(weights, QUANTIZATION), raw_dtype=QUANTIZATION)
        else:
            writer.add_tensor(name, weights)


def main(output: str) -> None:
    wanted = ["config.json", "model.safetensors", "tokenizer*.json"]
    folder = Path(snapshot_download(MODEL, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    writer = gguf.GGUFWriter(output, "llama")
    describe_architecture(writer, config)
    describe_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
