"""Model files from Hugging Face: chosen, downloaded and, from safetensors, converted.

It may import `gguf`, `hardware` and the modules at the top of `backends`. Start with `fetch`,
which does the work in a child process and keeps a receipt of it in the cache.
"""
