"""Code shared by the judges that call a model over HTTP."""
