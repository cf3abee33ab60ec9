"""Opens datasets, samples and decodes their images, and matches their classes to a model's."""
