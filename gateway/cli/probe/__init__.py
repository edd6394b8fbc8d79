"""`llama-gateway probe`: whether a model works with an agent, and why not.

It uses only the routes that an ordinary key may. `checks.py` is the table of what is asked and
what is right, `session.py` does the asking, `run.py` joins the two, and `diagnosis.py` finds the
cause of a failure. Start at `command.py`.
"""
