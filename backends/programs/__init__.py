"""Finds and installs llama-server. Start with `binaries`, which picks a worker's program.

`install` tries the sources in order: `release`, then `conda`. `source` compiles on request.
Each of them fills a folder that `installs` lists and ranks. `failures` remembers a release that
was passed over, and `fallbacks` tries for it again. `flags` knows what a build accepts.
It may import `gguf`, `hardware` and the modules at the top of `backends`.
"""
