"""Everything about labels: where they could be, which place is meant, and which of the model's outputs they name.

`in_folders`, `in_tables` and `in_columns` list the candidates, `choice` takes one or refuses, and `matching` sets its
classes against the model's.
"""
