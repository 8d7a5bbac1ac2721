"""From pieces to one stream of typed, good rows, with an account of the others."""
