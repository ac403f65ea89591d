"""Converts a Llama-architecture safetensors checkpoint into the GGUF file that llama.cpp loads.

A checkpoint that is damaged or unsupported raises ValueError. Guessing would make a model that
loads but produces nonsense.

Tensors are read here, a few rows at a time, because the safetensors library returns bfloat16, which
most models use, only to PyTorch and similar frameworks.
"""

import json
import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from regraft.progress import Progress

_STORAGE = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}

_Kind = gguf.GGMLQuantizationType
_BLOCK_SIZE = 32  # weights that share a scale, in both Q4_0 and Q8_0
# From here up a model gets four bits a weight, which doubles its speed on a CPU. Smaller ones
# are quick enough at eight, and have less accuracy to spare.
_LARGE_MODEL_WEIGHTS = 10**9
_ROWS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class Tensor:
    """The position, type and shape of a tensor in a safetensors file."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        """Reads these rows as float32. A vector counts as one row."""
        storage, width = np.dtype(_STORAGE[self.dtype]), self.shape[-1]
        offset = self.offset + start * width * storage.itemsize
        values = np.fromfile(self.path, storage, (stop - start) * width, offset=offset)
        if self.dtype == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(stop - start, width)


def list_tensors(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > path.stat().st_size:
            raise ValueError(f"{path.name} is not a safetensors file")
        header = json.loads(file.read(header_size))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _STORAGE:
            raise ValueError(f"its weights are stored as {entry['dtype']}")
        offset = 8 + header_size + entry["data_offsets"][0]
        tensors[name] = Tensor(path, offset, entry["dtype"], tuple(entry["shape"]))
    return tensors


def check_architecture(folder: Path) -> None:
    """Raises ValueError for an unsupported architecture.

    It needs only config.json, so a model can be refused before its weights are downloaded.
    """
    config = _read_json(folder / "config.json")
    if config.get("model_type") != "llama":
        raise ValueError(f"its architecture is {config.get('model_type')}, not llama")
    rope = config.get("rope_parameters") or {}
    if config.get("rope_scaling") or rope.get("rope_type", "default") != "default":
        raise ValueError("it uses rope_scaling")
    for feature in ("attention_bias", "mlp_bias", "rope_interleaved", "quantization_config"):
        if config.get(feature):
            raise ValueError(f"it uses {feature}")


def check_tokenizer(folder: Path) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    splitting = [step["type"] for step in steps]
    if tokenizer["model"]["type"] != "BPE" or splitting != ["Digits", "ByteLevel"]:
        raise ValueError("its tokenizer is not of SmolLM's kind")


def convert(folder: Path, destination: Path, progress: Progress) -> None:
    """Writes the checkpoint as GGUF, holding one quantised tensor in memory at a time."""
    config = _read_json(folder / "config.json")
    tensors = _by_gguf_name(folder, config["num_hidden_layers"])
    large = sum(math.prod(tensor.shape) for tensor in tensors.values()) >= _LARGE_MODEL_WEIGHTS
    kinds = {name: _stored_as(name, tensor, large) for name, tensor in tensors.items()}
    progress.stage("Converting the model", len(tensors))
    with closing(gguf.GGUFWriter(destination, "llama")) as writer:
        _describe_model(writer, config)
        _describe_tokenizer(writer, folder, config["vocab_size"])
        for name, tensor in tensors.items():
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name]))
            writer.add_tensor_info(name, tensor.shape, np.float32, size, raw_dtype=kinds[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            data = _quantise(tensor, kinds[name])
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                data = _interleave_halves(data, _head_size(config))
            writer.write_tensor_data(data)
            progress.advance()


def _by_gguf_name(folder: Path, layers: int) -> dict[str, Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {}
    for path in sorted(folder.glob("model*.safetensors")):
        for name, tensor in list_tensors(path).items():
            gguf_name = names.get_name(name, try_suffixes=(".weight",))
            if gguf_name is None:
                raise ValueError(f"it has an unknown tensor, {name}")
            tensors[gguf_name] = tensor
    return tensors


def _stored_as(name: str, tensor: Tensor, large: bool) -> Any:
    # llama.cpp wants its norms, the only vectors, at full precision.
    if len(tensor.shape) == 1 or tensor.shape[1] % _BLOCK_SIZE:
        return _Kind.F32
    # The tables outside the blocks choose the next token, so they keep more bits.
    return _Kind.Q4_0 if large and name.startswith("blk.") else _Kind.Q8_0


def _quantise(tensor: Tensor, kind: Any) -> NDArray[Any]:
    rows = math.prod(tensor.shape[:-1])
    pieces = (
        tensor.rows(start, min(start + _ROWS_AT_ONCE, rows))
        for start in range(0, rows, _ROWS_AT_ONCE)
    )
    return np.concatenate([gguf.quantize(piece, kind) for piece in pieces])


def _interleave_halves(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Reorders each head's rows for llama.cpp's rotary embedding.

    Transformers rotates a head's row i with row i + size/2, but llama.cpp rotates neighbours.
    """
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _describe_model(writer: Any, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    rope = config.get("rope_parameters") or config
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(rope.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: Any, folder: Path, size: int) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    # The embedding table may have more rows than there are tokens.
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=size).add_to_gguf(writer, quiet=True)


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))
