"""Reading and editing FX graphs."""
