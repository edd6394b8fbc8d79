from importlib.util import find_spec

# `make test-all` installs the extra.
collect_ignore_glob = [] if find_spec("llama_cpp") else ["test_*.py"]
