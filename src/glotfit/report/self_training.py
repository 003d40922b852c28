from glotfit.tasks.classify.reporter import self_training_remark, self_training_table  # noqa: F401  # MOVED
