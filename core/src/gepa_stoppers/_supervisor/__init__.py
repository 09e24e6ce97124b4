"""Owns stopping: counters, admission, cancellation and observers.

`supervisor` and `run` are what a loop sees. Each piece of `work` goes through the `admission` of
every run around it. An `active` run asks its `stoppers` about the `counters`, and acts on the
`decision`. An `attempt` takes it from set-up to clean-up.
"""
