"""Regression models on plain tables: formulas, families, and statistics of single rows."""
