"""Steps that export models and units."""
