"""The logits that each engine gives for one sequence, as [position, token]."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def transformers_logits(model: str | Path, sequences: list[np.ndarray]) -> list[np.ndarray]:
    import torch
    import transformers

    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    with torch.no_grad():
        return [loaded(torch.tensor(tokens)[None].long()).logits[0].numpy() for tokens in sequences]


def shoal_logits(tool: Path, model: str | Path, tokens: np.ndarray) -> np.ndarray:
    with tempfile.NamedTemporaryFile() as out:
        subprocess.run([tool, "logits", model, out.name, *map(str, tokens)], check=True)
        return np.fromfile(out.name, np.float32).reshape(len(tokens), -1)


class _Params(ctypes.Structure):
    """Room for any version's parameters, which are passed on as llama.cpp filled them in."""

    _fields_ = [("words", ctypes.c_uint64 * 128)]


class _Batch(ctypes.Structure):
    _fields_ = [
        ("n_tokens", ctypes.c_int32),
        *[(name, ctypes.c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id")],
        ("logits", ctypes.c_void_p),
    ]


def llama_cpp_logits(library: Path, model: Path, tokens: np.ndarray) -> np.ndarray:
    """Runs a build of libllama.so on x86-64 with its defaults, so on up to 512 tokens."""
    pointer, integer = ctypes.c_void_p, ctypes.c_int32
    llama = ctypes.CDLL(str(library))
    for name, result, arguments in [
        ("llama_model_default_params", _Params, []),
        ("llama_context_default_params", _Params, []),
        ("llama_model_load_from_file", pointer, [ctypes.c_char_p, _Params]),
        ("llama_init_from_model", pointer, [pointer, _Params]),
        ("llama_set_n_threads", None, [pointer, integer, integer]),
        ("llama_decode", integer, [pointer, _Batch]),
        ("llama_model_get_vocab", pointer, [pointer]),
        ("llama_vocab_n_tokens", integer, [pointer]),
        ("llama_get_logits", ctypes.POINTER(ctypes.c_float), [pointer]),
        ("llama_free", None, [pointer]),
        ("llama_model_free", None, [pointer]),
    ]:
        function = getattr(llama, name)
        function.restype, function.argtypes = result, arguments

    llama.llama_backend_init()
    loaded = llama.llama_model_load_from_file(bytes(model), llama.llama_model_default_params())
    context = loaded and llama.llama_init_from_model(loaded, llama.llama_context_default_params())
    if not context:
        raise RuntimeError(f"llama.cpp cannot load {model}")
    llama.llama_set_n_threads(context, 1, 1)
    ids, wanted = tokens.astype(np.int32), np.ones(len(tokens), np.int8)
    batch = _Batch(n_tokens=len(ids), token=ids.ctypes.data, logits=wanted.ctypes.data)
    if llama.llama_decode(context, batch) != 0:
        raise RuntimeError(f"llama.cpp cannot run {model}")
    vocab = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(loaded))
    logits = np.ctypeslib.as_array(llama.llama_get_logits(context), (len(ids), vocab)).copy()
    llama.llama_free(context)
    llama.llama_model_free(loaded)
    return logits


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
