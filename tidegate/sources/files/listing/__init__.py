"""Which files there are, and which of them may hold rows for some buckets."""
