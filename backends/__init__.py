"""Everything that touches llama.cpp: its programs, its model files, the hardware and the workers.

It never imports `gateway`, and is handed its settings, such as a `Cache`. Each of these lines may
import only those below it, and `engine` stands apart. Start with `workers.worker`.

    usage
    workers
    placement  stores
    hub  programs
    gguf  hardware
    job  open_files
    cache  causes  errors  spec  threads  transport  work
    progress
"""
