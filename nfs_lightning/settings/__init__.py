"""Typed settings: each default is declared once and feeds the API, the flags and the YAML. No heavy imports."""
