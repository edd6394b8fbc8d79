"""OpenAI's chat completions. Start with `routes.py`, which joins `decode.py` to `encode.py`.

The Ollama and plain codecs import the parts that their formats share with this one.
"""
