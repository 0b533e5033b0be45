"""Making a model for an application: network families, training, and decisions over time."""
