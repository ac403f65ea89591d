"""The gateway as a server, for an agent that has no key and no network.

Read `session` first: it is all that a caller sees. A request enters by `connections` and is routed
by `live_session`. One for the model goes on through `model_calls`, `outgoing` and `upstream`, and
is noted in `transcript`. One for another host is replayed by `proxy`, or carried by `tunnel`.
"""
