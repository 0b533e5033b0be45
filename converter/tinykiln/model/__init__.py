"""A model and what it computes: its graph, operators, layers and host reference."""
