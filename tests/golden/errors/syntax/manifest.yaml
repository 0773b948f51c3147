version: 1
name: golden
meshes:
  one: {system: n150
modules: {}
