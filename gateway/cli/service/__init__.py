"""`llama-gateway service`, which runs the gateway under the user's own systemd.

`unit.py` and `environment.py` make the text of its two files. `command.py` writes them and calls
`systemctl`.
"""
