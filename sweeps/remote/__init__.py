"""The laptop's side of a cluster: finding it, sending it a sweep, and bringing the results back."""
