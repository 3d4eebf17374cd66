"""int8, q8 and q4: rounding a graph's weights. docs/precisions.md gives the recipe."""
