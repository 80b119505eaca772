"""Schemas, rules and drafts; reading and writing tables; bins and codes."""
