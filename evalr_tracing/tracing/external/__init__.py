"""Spans that other libraries create, in the GenAI and OpenInference conventions."""
