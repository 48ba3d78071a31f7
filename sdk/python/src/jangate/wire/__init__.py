"""The protocol's JSON shapes, as TypedDicts with the keys that the wire has."""
