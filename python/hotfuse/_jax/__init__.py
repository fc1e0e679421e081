"""JAX as a host: a fused call is one of its primitives, and a custom call of XLA's."""
