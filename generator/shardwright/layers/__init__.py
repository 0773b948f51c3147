"""Each layer kind lowers to steps here."""
