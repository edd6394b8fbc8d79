"""Ollama's API. `routes.py` lists the routes, and `replies.py` serves a chat."""
