"""What this machine has: memory, cores, GPU drivers, and the devices that a binary lists.

It imports only `errors`. Start with `devices`, which names the memory pool behind each GPU.
"""
