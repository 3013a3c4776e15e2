"""Makes one table of Parquet files that another program wrote."""
