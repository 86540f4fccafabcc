"""The worker: holds a lane and keeps its window of calls full."""
