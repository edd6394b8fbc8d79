"""The routes that show and manage workers, models and requests. Start with `workers.py`."""
