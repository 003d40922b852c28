"""The HTTP application. It asks a predictor what it can do, and names no task.

A request passes the `gate`, becomes rows in one of `routes/`, and waits in the `batcher` for the `model`.
"""
