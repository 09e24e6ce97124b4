"""Owns stopping: clocks, counters, cancellation and observers.

`supervisor` and `run` are what a loop sees. Each piece of `work` passes a `gate`, which asks the
`referee` about the state that the `ledger` keeps. An `attempt` is one run from set-up to clean-up.
"""
