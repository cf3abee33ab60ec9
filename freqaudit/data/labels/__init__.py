"""Everything about labels: where they could be, which place is meant, and which of the model's outputs they name.

1. Each place is read into a `Labelling`, by `in_folders`, `in_tables` or `in_columns`.
2. `of_image_files` or `of_packed_rows` gathers a split's labellings as its `Candidates`.
3. `choice` takes one of them or refuses, and `spelling` tidies its names.
4. `matching` sets its classes against the model's outputs, by their `names` and any `label_map`. For a zero-shot
   model, `prompts` makes the outputs from them instead.
"""
