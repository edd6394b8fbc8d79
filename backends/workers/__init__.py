"""The servers that complete text: those that we start, and those that we attach to.

It may import all of `backends` but `engine`. Start with `worker`, the protocol that the gateway
sees, and then `started`. `connection` is the HTTP to one worker, and `prompts` is its prompt cache.
The `foreign` modules adapt requests to OpenAI-compatible servers that are not llama.cpp.
"""
