"""How many right answers the same weights give through each server. Start with `table.py`."""
