# vega, 0.8B parameters.
model: nandakishorm/vega-U
# No revision is known to pin. The export records the one that it used.
precisions: [fp32, fp16, int8, q8]
