"""Run a study at many points: here or on a Dask cluster, and with a store to resume from."""
