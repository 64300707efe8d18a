"""Steps episodes on the workers of a Dask cluster. Only the client writes the run."""
