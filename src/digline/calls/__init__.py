"""Every call to a target, a judge or an embedder: its limit, deadline, retries and spend.

Start at `policy.call`. It is given an `endpoint`, takes slots from a `pool`, whose limits are found by a
`limiter`, and runs each attempt under a `deadline`.
"""
