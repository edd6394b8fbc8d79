"""OpenAI's Responses API. Start with `routes.py`.

Beside the codec, `stored.py` keeps responses for later requests, and `tools.py` turns this API's
kinds of tool into functions.
"""
