# bekko, 400M parameters.
model: hotchpotch/bekko-system-one-v0-400m
revision: 1960df5602bd93cc8d336fdebd9fb68a30926e13
precisions: [fp32, fp16, int8, q8]
