"""The auto probe, which blends linear classifiers by how they do on held-out sources."""
