version: 1
name: golden
meshes:
  ../up: {system: n150}
  for_mesh: {system: n150}
modules:
  class: &up {kind: upsample, input: [1, 8, 8, 32]}
  "A(); import os": *up
  ttnn: *up
