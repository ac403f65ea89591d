"""Model providers, and the gateway that every call to a model goes through.

Read `gateway` first. `Gateway.call` makes regraft's own calls, through the provider that
`providers` picks for a `ModelProfile`. `Gateway.session` serves a sandboxed agent's calls, through
`relay`. Both read replies with `replies`, and reserve and settle their spend in `meter`.
"""
