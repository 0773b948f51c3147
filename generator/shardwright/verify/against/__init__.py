"""`verify --against`: compares a generated module with the torch model that it stands for."""
