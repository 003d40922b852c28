"""The HTTP application. It asks a predictor what it can do, and names no task.

A request passes the `gate`. One of `routes/` makes rows of it and a `choice` of model, and those wait in the
`batcher`, which is one for all models.
"""
