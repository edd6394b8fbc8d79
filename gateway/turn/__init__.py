"""The one path from a model's name to its answer. Start with `Turn._answer` in `path.py`.

`chat.py` and `text.py` prepare a request for a worker. `choice.py` streams one reply from it,
`answer.py` decides what the client gets, and `retries.py` decides every second try. This package
knows no HTTP route and no wire format.
"""
