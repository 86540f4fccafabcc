"""The registry, and checking and profiling the models in it."""
