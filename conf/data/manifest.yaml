# A table of recordings: CSV, TSV, JSON, JSON Lines, .xlsx or Parquet.
name: manifest
