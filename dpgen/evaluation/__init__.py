"""Utility scores, studies and audits. This folder sees real rows, and its results are not DP."""
