"""Putting trees together."""

def together(name, parts):
    """The trees in `parts`, merged. A test whose output is empty adds only that it must pass."""

    # Each key spells the top folder in another way.
    return tree({"./" * number: part for number, part in enumerate(parts, 1)}, name = name)
