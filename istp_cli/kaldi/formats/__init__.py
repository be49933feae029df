"""The on-disk formats behind the table readers and writers: Kaldi's ark, JSON Lines and Parquet."""
