//! A JIT kernel-fusion engine.
