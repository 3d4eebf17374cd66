# vega, 4B parameters.
model: nandakishorm/vega-U
# No revision is known to pin. The export records the one that it used.
subfolder: Qwen3.5-4B
precisions: [fp16, int8]
