"""The GROUP BY, in DuckDB: over a scan's rows, or straight over Parquet files."""
