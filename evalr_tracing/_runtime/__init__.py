"""Settings, and the runtime that `configure` or first use builds from them."""
