"""The web page, and the routes that only it uses.

`routes.py` serves the files in `static`, whose scripts begin at `main.js`. It may import `web` and
the layers below that. The page gets its data from the same routes as any other client.
"""
