"""Rows that are pushed rather than polled: `intake` batches them, `settling` closes their buckets,
and `staging` stores those."""
