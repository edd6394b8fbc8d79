"""What an operator sees: the request log, Prometheus series and the inspector's records.

It reads finished traces and the pool's deployments, and changes neither. It may import
`gateway.chat` and `gateway.routing`. Start at `log.py`, whose `summary` lists a request's figures.
"""
