"""Writing files so that a crash leaves the old state or the new, on a disk or at a remote path."""
