"""From a torch module to a graph of the manifest: export, translate, simplify, fold into blocks, write."""
