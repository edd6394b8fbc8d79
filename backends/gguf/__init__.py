"""What a GGUF file says about its model, read from the header alone.

It imports only `errors`. Start with `info`, which builds a `ModelInfo` from what `header` parses.
"""
