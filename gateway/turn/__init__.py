"""The one path from a model's name to its answer. Start with `Turn._run` in `path`.

Every request that needs a worker is a job: a chat, plain text, or a question such as a count of
tokens. `retries` decides every second try. This package knows no HTTP route and no wire format.
"""
