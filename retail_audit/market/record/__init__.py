"""Makes a run out of the records of an experiment that was held elsewhere, with people or with models."""
