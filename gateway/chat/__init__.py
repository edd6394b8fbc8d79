"""The types that the layers pass to each other. They import nothing else of ours, and do no I/O.

A request is `request` and `messages`, and its answer is `events`.
"""
