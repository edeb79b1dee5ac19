"""Reports on a whole run, and probes of a model.

`inputs/` turns a file into a `Subject`, `findings` measures it, and `report/` shows the result.
"""
