"""The routes that use no chat template: completions, embeddings, reranking and tokens."""
