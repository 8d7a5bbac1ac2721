"""From a scan's rows to partial totals, and from those to buckets."""
