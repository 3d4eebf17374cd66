# vega, 4B parameters.
model: nandakishorm/vega-08b-public-intents
revision: 42ac8d4fa9efb61f96e53d80962cf28f6dfe667e
subfolder: 4b
precisions: [fp16, int8]
