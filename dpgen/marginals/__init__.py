"""Marginal queries, counting, and measurements: a query with its noisy answer and its noise."""
