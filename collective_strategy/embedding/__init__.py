"""Splits the rows of large tables over the replicas."""

from collective_strategy.embedding.scope import embedding_scope
from collective_strategy.embedding.table import ShardedTable

__all__ = ["ShardedTable", "embedding_scope"]
