"""Table readers and preprocessing.

`readers` opens each format as a `Table`: `header_detection` locates the header in the rows of `csv_reader` and
`excel_reader`, and `parquet_reader` and `frame_reader` give typed columns. `table` scans columns with DuckDB, or
converts those of a small file itself, and skips `summary_rows`. `parsing` converts text with `numbers`, `dates` and
`durations`. `fit` learns each column from the training rows with `type_inference` and `missing_codes`, and `transform`
applies the stored result to new rows. `direct_reader` replaces the scan for an in-memory table in prediction.
`split_detection` selects the split rule with `entities`, and `split_columns` reads its groups or times.
"""
