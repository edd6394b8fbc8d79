"""Which devices a worker runs on, and how much it takes of each memory pool.

It may import `hub`, `programs` and what lies below them, and knows no running worker. Start with
`plan`, which joins the `choice` of devices, llama.cpp's `forecast` of a model's size or else our
`estimate`, and what earlier loads have `measured`. `outcome` checks a load afterwards.
"""
