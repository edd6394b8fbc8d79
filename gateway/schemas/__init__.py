"""JSON Schemas: grammars that hold a model to one, and validation of what it wrote."""
