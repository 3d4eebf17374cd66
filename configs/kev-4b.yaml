# kev, 4B parameters.
model: jaredpalmer/kev-4b
revision: 139fdd94f1b6a6ad80cc15e08fcb99cac885a101
precisions: [fp16, int8]
