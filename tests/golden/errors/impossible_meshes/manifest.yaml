version: 1
name: golden
meshes:
  large: {system: t3k, shape: [4, 4]}
  conflict: {system: t3k, parallel: {height: 1, tensor: 1}}
  ring: {system: t3k, shape: [1, 4], fabric: ring}
  links: {system: n300, collectives: {links: 2}}
modules:
  Up: {kind: upsample, input: [1, 8, 8, 32]}
