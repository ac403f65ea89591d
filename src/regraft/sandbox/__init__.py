"""Runs untrusted commands offline, without credentials and within limits.

Read `job` first: a `Job` goes in and an `Exit` comes out. `workers` admits each job and gives it to
the sandbox that `backends` chose: `local`, a container in `oci`, or a node of a `cluster`.

A local job passes from `local` and `pool`, in the controller, to a `monitor` process. There
`supervisor` sees it through, and `launch` confines it with `bubblewrap` or `landlock`.
"""
