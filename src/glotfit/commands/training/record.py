def reading(record):  # MOVED: delete
    return None
