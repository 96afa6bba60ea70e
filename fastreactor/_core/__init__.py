"""The engine: native state, the loop, and connections."""
