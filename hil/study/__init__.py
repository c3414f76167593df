"""Many seeds of many variants from one file: resumable, on local processes or a Dask cluster."""
