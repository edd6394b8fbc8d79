"""Which devices a worker runs on, and how much it takes of each memory pool.

It may import `hub`, `programs` and what lies below them, and knows no running worker. Start with
`plan`, which joins the `choice` of devices, the `estimate` of a model's size, llama.cpp's rules to
`offload` it, and what earlier loads have `measured`.
"""
