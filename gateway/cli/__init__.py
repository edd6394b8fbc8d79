"""The `llama-gateway` command, with a module for each subcommand or group of them.

It is the top layer: it may import anything, and nothing imports it. Commands reach a running
gateway through `client.py`, and print text that is not ours through `terminal.py`. Start at
`main.py`.
"""
