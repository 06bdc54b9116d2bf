"""Reading users' files: CSV, text, Parquet and workbooks."""
