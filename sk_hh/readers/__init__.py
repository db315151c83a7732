"""Readers of feature and cost tables: CSV, Excel, Parquet, ASlib scenarios and run directories.

A wide CSV table of features is read without importing pandas, which `sk-hh recommend` relies on.
"""
