"""Spells a series' dimension values for people."""

import json
from collections.abc import Mapping


def series_label(values: Mapping[str, object], *, quoted: bool = False) -> str:
    """Keep NULL, the empty text and the text `null` apart. `quoted` puts all text in quotes."""

    def spelt(value: object) -> str:
        plain = isinstance(value, str) and value == value.strip() and value not in ("", "null")
        return str(value) if plain and not quoted else json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{name}={spelt(value)}" for name, value in values.items())
