"""The prompt cache: keeps each conversation's state, so that no prompt is processed twice.

llama-server keeps recent states in its own memory. `keeper` tracks which, makes checkpoints where
prompts part, and moves states to and from `store` on disk. `policy` decides, without I/O, and
`slots` does the talking. Whatever goes wrong here is only a cache miss: the worker is always sent
the whole prompt, and compares its tokens with what it holds.
"""
