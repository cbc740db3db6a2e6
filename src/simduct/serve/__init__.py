"""The server behind `simduct serve`, which runs batches of one target for remote clients.

Start with `server.py`, which accepts WebSocket connections. `sessions.py` admits clients and ends
idle ones, and `session.py` runs one client's batch. Other packages use only `server.serve` and its
two arguments: `hosting.HostedTarget` (what is served, within which limits) and `endpoint.Endpoint`
(the address, TLS and the token). The client is in `envs/remote/`.
"""
