"""What a layer lowers to, and the steps that many layers share: local ops, collectives and halos."""
