"""The dialect that uses a worker's own chat route. Start with `generation.py`."""
