"""A worker on llama-cpp-python that speaks the part of llama-server's protocol that we use.

It is a program of its own: it imports nothing else of ours, and nothing of ours imports it.
Start with `main`, and then `server`.
"""
