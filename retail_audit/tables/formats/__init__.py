"""File formats, each read into an `InputTable`."""
