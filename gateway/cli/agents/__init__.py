"""The settings that point each client at a gateway, for `connect` to print and `launch` to pass.

Start at `table.py`, where a client is one row. Each agent's settings are in a module of its own.
"""
