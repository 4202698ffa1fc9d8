"""One message through middleware and its handler. There is no loop here, and no broker."""
