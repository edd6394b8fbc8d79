"""A GGUF that describes a model and cannot be run."""

import gguf
import numpy as np


def write_header(path, architecture, values=None, tensors=()):
    """`values` are the architecture's own whole numbers, such as `block_count`."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (values or {}).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    for name in tensors:
        writer.add_tensor(name, np.zeros(1, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
