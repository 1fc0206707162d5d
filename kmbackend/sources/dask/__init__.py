"""Rows in Dask arrays, and on the workers of a Dask cluster."""
