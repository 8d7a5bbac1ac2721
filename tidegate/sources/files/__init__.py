"""Files as a source: local, on S3 or on GCS. docs/files.md says what they may look like.

A file goes through the folders `listing`, `formats`, `scanning` and `aggregation` in turn, and
`tidegate.values` reads its cells on the way. `reader` chooses the route.
"""
