"""Finds the models that are already on this machine, in place and without changing a file.

Start with `discover` in `every.py`. Each other module knows one program's layout, and `pairing.py`
gives a model its projector and draft. `removal.py` is the only one that writes. The package
may import `hub`, `gguf` and the modules at the top of `backends`.
"""
