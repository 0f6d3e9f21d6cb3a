"""Seeded random DML and DDL on a real source: whenever Tidemark reports no gap, each target equals its table."""
