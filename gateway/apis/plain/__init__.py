"""The routes that use no chat template: completions, embeddings, reranking and tokens.

Start with `routes.py`. Embeddings and reranking are in `vectors.py`.
"""
