"""The gateway as an HTTP server, for an agent that has no key and no network.

Read `session` first: it is all that a caller sees. A request enters by `connections` and is routed
by `server`. One for the model goes through `model_calls`, `outgoing` and `upstream`, and is
recorded in `transcript`. One for another host is replayed by `proxy`, or forwarded by `tunnel`.
"""
