"""Runs a user's body once, on stand-ins for its arrays, and keeps all that a later call needs to do the same.

`reads` watches what the body reads and changes, and writes the `guard` that tells whether a later call is
alike. A `recorder` turns its operations into a `recording`, with views and updates resolved by `memory`.
`tracer` joins the two into a `trace`, which runs without the body.
"""
