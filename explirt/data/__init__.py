"""Checking and coding of data frames."""
