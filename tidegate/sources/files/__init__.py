"""Files as a source: local, on S3 or on GCS. docs/files.md says what they may look like.

`planning` divides a read into parts, `reader` reads one, `review` finds those that were misread,
and `finishing` merges them. A file goes through the folders `listing`, `formats`, `scanning` and
`aggregation` in turn, and `tidegate.values` reads its cells on the way.
"""
