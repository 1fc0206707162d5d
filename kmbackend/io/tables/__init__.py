"""Files with columns: CSV, Excel, JSON Lines and Parquet."""
