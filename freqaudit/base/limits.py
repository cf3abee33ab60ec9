"""The largest inputs that an audit takes. docs/inputs.md states them; probes keep their own in their fields."""

import os

SMALLEST_RESOLUTION = 8
MOST_WORKING_PIXELS = 2048 * 2048
MOST_IMAGE_PIXELS = 89_478_485  # This is Pillow's limit, though Pillow only warns until twice that.
MOST_IMAGE_BYTES = 1_000_000_000  # An image's file is read whole.
MOST_ELONGATED = 50  # The longer side over the shorter. Resizing anything longer takes memory out of all proportion.
MOST_UNREADABLE = 0.05  # This is a share of the sampled images.
MOST_PASSES = 200_000_000  # Most passes give a row, and a probe's rows must fit in memory.
MOST_LABEL_MAP_BYTES = 5_000_000
MOST_LABEL_MAP_ENTRIES = 100_000
MOST_TABLE_BYTES = 500_000_000  # A table of labels is held in memory.
MOST_UNPACKED_BYTES = 200_000_000_000
MOST_UNPACKED_FILES = 5_000_000
MOST_ARRAY_BYTES = 8_000_000_000  # This holds for each array in an .npz file.
MOST_CARD_BYTES = 10_000_000
MOST_PUBLISHED_BYTES = 200_000  # This holds for the results that a pull request adds.
MOST_MODELS = 24  # Every two of them are compared.
MOST_CHECKPOINTS = 200
MOST_TRAINING_BYTES = 8_000_000_000  # An experiment holds its images in memory.
MOST_PROMPTS = 50_000
MOST_CPU_PROCESSES = max(8, os.cpu_count() or 1)
