"""From the command line to a loaded model."""

import ctypes
import os
from argparse import Namespace
from typing import Any

import llama_cpp as llama

from backends.engine import library
from backends.engine.context import Context
from backends.engine.errors import LoadError
from backends.engine.options import LOAD_MODES


def load(options: Namespace) -> Context:
    model = _model(options)
    if llama.llama_model_has_encoder(model) or not llama.llama_model_has_decoder(model):
        raise LoadError("the Python engine cannot run a model with an encoder")
    params = llama.llama_context_default_params()
    params.n_ctx = max(options.ctx_size, 0)
    params.n_batch, params.n_ubatch = max(options.batch_size, 1), max(options.ubatch_size, 1)
    params.n_threads = options.threads if options.threads > 0 else max(_cores() // 2, 1)
    params.n_threads_batch = (
        options.threads_batch if options.threads_batch > 0 else params.n_threads
    )
    params.flash_attn_type = options.flash_attn
    params.type_k, params.type_v = options.cache_type_k, options.cache_type_v
    params.offload_kqv, params.swa_full = options.kv_offload, options.swa_full
    handle = llama.llama_init_from_model(model, params)
    if not handle:
        raise LoadError(f"failed to create a context for {options.model}")
    if not llama.llama_get_memory(handle):
        raise LoadError(
            f"{options.model} cannot generate text; embeddings need `engine = llama-server`"
        )
    return Context(model, handle, options.swa_full)


def _model(options: Namespace) -> Any:
    params = llama.llama_model_default_params()
    params.n_gpu_layers, params.main_gpu, params.split_mode = (
        options.n_gpu_layers,
        options.main_gpu,
        options.split_mode,
    )
    # Compiled by GCC 12.2, the AMX kernels die of SIGILL. They are used only for repacked weights.
    params.use_extra_bufts = b"AMX_INT8 = 1" not in llama.llama_print_system_info()
    if options.load_mode is not None:
        params.load_mode = options.load_mode
    elif options.mlock:
        params.load_mode = LOAD_MODES["mmap+mlock" if options.mmap else "mlock"]
    elif not options.mmap:
        params.load_mode = LOAD_MODES["none"]
    if options.device:
        chosen = _devices(options.device)
        params.devices = ctypes.addressof(chosen)
    if options.tensor_split:
        most = llama.llama_max_devices()
        if len(options.tensor_split) > most:
            raise LoadError(f"invalid --tensor-split: more than {most} shares")
        params.tensor_split = (ctypes.c_float * most)(*options.tensor_split)
    model = llama.llama_model_load_from_file(os.fsencode(options.model), params)
    if not model:
        raise LoadError(f"failed to load model {options.model}")
    return model


def _devices(names: str) -> "ctypes.Array[ctypes.c_void_p]":
    """A list that ends in null."""
    found = {device.name.lower(): device for device in library.devices()}
    wanted = [] if names == "none" else names.split(",")
    for name in wanted:
        if name.lower() not in found:
            available = ", ".join(device.name for device in found.values()) or "none"
            raise LoadError(f"invalid device: {name} (available: {available})")
    return (ctypes.c_void_p * (len(wanted) + 1))(*(found[name.lower()].handle for name in wanted))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
