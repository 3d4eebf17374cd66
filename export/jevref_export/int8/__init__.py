"""int8: 8-bit weights and per-token 8-bit activations. docs/int8.md gives the recipe."""
