"""Data readers, backbones, the feature cache, the training loop and its Tune wrapper."""
