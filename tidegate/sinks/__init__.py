"""Where points and alerts go. Every command that names a sink imports its settings, so Tidegate's
own keep those apart from `sink`, which loads Arrow and clients."""
