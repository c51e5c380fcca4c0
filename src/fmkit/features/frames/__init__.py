"""Dataframes as sparse rows. A column is read as cells, given a kind, and encoded by one or more parts."""
