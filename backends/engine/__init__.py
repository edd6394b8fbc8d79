"""A stand-in for llama-server on top of llama-cpp-python. It runs as a process of its own."""
