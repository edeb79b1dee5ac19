"""Reads what `analyze` is given: a recording, an NPY file or a CSV."""
