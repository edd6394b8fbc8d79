"""What the gateway has put on disk, how large it is, and how it is freed.

`items.py` finds the things, `sizes.py` measures them, and `freeing.py` deletes those that nothing
is using. Models are deleted by `stores/removal.py`. The package may import all of `backends`.
"""
