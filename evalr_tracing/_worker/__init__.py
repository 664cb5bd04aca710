"""The background worker: a scheduler thread that owns the store and the work queues."""
