"""The generator for OpenAI-compatible endpoints: closed models, teachers, and vLLM's server."""
