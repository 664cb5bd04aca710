"""Server-rendered pages over the store. They need the `dashboard` extra, and run no script."""
