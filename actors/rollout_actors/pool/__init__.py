"""A queue over a changing set of replicas: routing, scaling, back-off and poison requests."""
